// The form's one state. Controls only show it and ask for changes; they hold nothing themselves.

import { channel, remembered } from "../channel.js";
import { sheet } from "../sheet/sheet.js";
import { relabel } from "./labels.js";

const MOST_EARLIER = 20;

export const draft = channel(); // the fields of form.py's Form
export const formSheet = sheet({ prefix: "", path: "studio/review", fields: draft, change });
export const { addFiles, attempt, bound, box, expect, list, notesAt, remark, review, row, segments, soundFields, uploadsAt } = formSheet;

// `earlier` holds the prompts that the page has replaced, newest first. `own` is the one that "Back to my words" gives:
// the last that the user typed, if any. `placed` is what the page put there last.
export const texts = remembered(localStorage, "h3-texts", { earlier: [], own: null, placed: null });

// Starts from the form as this browser left it. The server may have changed since.
export function openDraft(offer) {
  const kept = remembered(localStorage, "h3-draft", offer.blank);
  draft.publish({ ...kept.value, preset: offer.presets.includes(kept.value.preset) ? kept.value.preset : offer.blank.preset });
  draft.subscribe((form) => kept.publish(form));
}

function publish(part) {
  // A remark beside a field is about that field. One about an action is about the whole form.
  formSheet.withdraw(({ at }) => at in part || "mode" in part || !(at in draft.value));
  draft.publish({ ...draft.value, ...part });
}

// The user's change to some fields. If it moves files, the prompt's labels move with them.
export function change(part) {
  if (!part.references && !part.keyframes) return publish(part);
  const follow = (text) => text && relabel(text, draft.value, { ...draft.value, ...part });
  const { earlier, own, placed } = texts.value;
  texts.publish({ earlier: earlier.map(follow), own: follow(own), placed: follow(placed) });
  publish({ ...part, prompt: follow(draft.value.prompt) });
}

export function keepText(text) {
  if (text.trim()) texts.publish({ ...texts.value, earlier: [...new Set([text, ...texts.value.earlier])].slice(0, MOST_EARLIER) });
}

// The only way in which the page replaces the prompt, with any other fields, so that the old text is always kept.
export function replace(part) {
  const { prompt } = draft.value;
  const typed = prompt.trim() && (prompt !== texts.value.placed || !texts.value.own);
  keepText(prompt);
  texts.publish({ ...texts.value, own: typed ? prompt : texts.value.own, placed: part.prompt });
  publish(part);
}

export function backToOwnWords() {
  replace({ prompt: texts.value.own });
  texts.publish({ ...texts.value, own: null, placed: null });
}
