// The prompt, Expand, the examples, and the ways back to an earlier text.

import { button, el, fill, keepingFocus, whenChanged } from "../dom.js";
import { send } from "../server.js";
import { attempt, backToOwnWords, bound, change, draft, keepText, notesAt, remark, replace, soundFields, texts } from "./draft.js";
import { findings } from "./findings.js";
import { relabel } from "./labels.js";

const TYPED_MEANWHILE = "You changed the prompt meanwhile, so it stays. The expanded one is first under Earlier texts.";

// At the cursor, with a space on whichever side a word would touch it.
export function insertLabel(label) {
  const box = document.querySelector("#prompt");
  const [before, after] = [box.value.slice(0, box.selectionStart), box.value.slice(box.selectionEnd)];
  box.setRangeText(`${/[^\s(]$/.test(before) ? " " : ""}${label}${/^[\p{L}\p{N}<]/u.test(after) ? " " : ""}`, box.selectionStart, box.selectionEnd, "end");
  change({ prompt: box.value });
  box.focus();
}

async function expand() {
  const asked = await soundFields();
  if (!asked) return;
  const { prompt, notes } = await send("studio/expand", asked);
  const now = (text) => relabel(text, asked, draft.value); // files may have moved meanwhile
  if (draft.value.prompt === now(asked.prompt)) {
    if (prompt !== asked.prompt) replace({ prompt: now(prompt) });
    remark("expand", "warning", notes);
  } else {
    keepText(now(prompt));
    remark("expand", "warning", [TYPED_MEANWHILE]);
  }
}

function expandButton() {
  const node = button("Expand", async () => {
    if (node.ariaDisabled) return;
    Object.assign(node, { ariaDisabled: true, textContent: "Expanding…" });
    await attempt("expand", expand);
    Object.assign(node, { ariaDisabled: null, textContent: "Expand" });
  }, { class: "h3-button strong" });
  return node;
}

function tools() {
  const back = button("Back to my words", backToOwnWords);
  const earlier = el("select", { class: "last", "aria-label": "Earlier texts", onchange: () => replace({ prompt: earlier.value }) });
  const node = el("div", { class: "h3-line" }, expandButton(), back, earlier);
  const draw = whenChanged((others, canGoBack) => keepingFocus(node, () => {
    back.hidden = !canGoBack;
    earlier.hidden = !others.length;
    fill(earlier, el("option", { value: "" }, "Earlier texts…"), others.map((value) => el("option", { value }, value.length > 70 ? `${value.slice(0, 70)}…` : value)));
  }));
  const differs = (text) => Boolean(text) && text !== draft.value.prompt;
  for (const source of [draft, texts]) source.subscribe(() => draw(texts.value.earlier.filter(differs), differs(texts.value.own)));
  return node;
}

export function prompt(offer) {
  const hint = "What do we see and hear? Put speech in quotes.";
  const box = bound("prompt", el("textarea", { id: "prompt", rows: 5, "aria-label": "Prompt", placeholder: hint }));
  const examples = Object.entries(offer.examples).map(([title, words]) => button(title, () => replace({ prompt: words }), { class: "h3-button round" }));
  return el("div", { class: "h3-stack" },
    box, notesAt("prompt", box), tools(), notesAt("expand"), findings(box), el("div", { class: "h3-line" }, el("small", {}, "Try"), examples));
}
