// The tools under the time line. Each makes a new clip from the one in the player, and says first what it will do.

import { button, el, keepingFocus, note, same, whenChanged } from "../dom.js";
import { playing } from "../screen/stage.js";
import { comparing, queueAndWatch, watched } from "../screen/watching.js";
import { state } from "../server.js";
import { planOf, sender } from "../sheet/sending.js";
import { aboutChange, count, dotted, duration, size } from "../words.js";
import { exporting } from "./exporting.js";
import { brush, change, making, sameTake, tool, toolSheet } from "./tool.js";

const { bound, box, list, notesAt, review, row, segments } = toolSheet;

const TOOLS = { edit: "Retake", extend: "Extend", upscale: "Upscale", export: "Export" };
const SENDS = { edit: "Make it again", extend: "Extend the clip", upscale: "Make it larger" };

const number = (name) => box(name, { inputmode: "decimal" });

function painting() {
  const toggle = button("Paint a region", () => {
    comparing.publish(false);
    playing.value.pause();
    brush.publish({ ...brush.value, on: !brush.value.on });
    if (brush.value.on) document.querySelector(".h3-region").focus();
  });
  const width = el("input", { type: "range", min: 0.03, max: 0.5, step: 0.01, "aria-label": "Brush size", oninput: () => brush.publish({ on: true, width: Number(width.value) }) });
  const undo = button("Undo", () => change({ strokes: tool.value.strokes.slice(0, -1) }), { "aria-label": "Undo the last stroke" });
  const clear = button("Clear", () => change({ strokes: [] }), { "aria-label": "Clear the region" });
  const node = el("div", { class: "h3-line h3-brush" }, toggle, width, undo, clear);
  const draw = () => tool.value && keepingFocus(node, () => {
    node.hidden = tool.value.redo === "sound";
    toggle.ariaPressed = brush.value.on;
    Object.assign(width, { hidden: !brush.value.on, value: brush.value.width });
    undo.hidden = clear.hidden = !tool.value.strokes.length;
  });
  for (const source of [tool, brush]) source.subscribe(draw);
  return [node, notesAt("strokes", toggle)];
}

function prompt() {
  const text = bound("prompt", el("textarea", { rows: 2, "aria-label": "Prompt for the change" }));
  const own = button("Reword it", () => (change({ prompt: text.placeholder }), text.focus()), { title: "Start from the clip's own prompt, which holds while this box is empty" });
  function draw() {
    if (!text.value) text.placeholder = review.value?.prompt ?? "";
    own.hidden = Boolean(text.value) || !text.placeholder;
  }
  for (const source of [tool, review]) source.subscribe(draw);
  return [el("div", { class: "h3-line h3-reword" }, text, own), notesAt("prompt", text)];
}

const figures = (plan) =>
  note("used", dotted(aboutChange(plan, plan.used), plan.takes > 1 && count(plan.takes, "take"), plan.expected_seconds && `about ${duration(plan.expected_seconds * plan.takes)}`));

function budget() {
  const node = el("small", { id: "budget", title: "Latents let a change start from the take itself. Past the budget the least recently used go, and their MP4s are used instead." });
  state.subscribe(({ latents }) => latents && (node.textContent = `Latents kept: ${size(latents.used_bytes)} of ${size(latents.budget_bytes)}`));
  return node;
}

// The tool closes, so that this take is seen plainly when it is next in the player. Its values stay.
async function make(form) {
  await queueAndWatch("studio/tool/make", form, () => sameTake(tool.value, form) && change({ tool: "" }));
  document.querySelector("#screen").focus({ preventScroll: true });
}

export function tools(offer) {
  toolSheet.startReviewing(making);
  const tabs = Object.entries(TOOLS).map(([name, text]) => button(text, () => change({ tool: tool.value.tool === name ? "" : name }), { "data-tool": name }));
  const only = (names, ...children) => el("div", { class: "h3-stack", "data-for": names }, ...children);
  const sends = sender(toolSheet);
  const takes = Array.from({ length: offer.takes }, (_, index) => index + 1);
  const panel = el("div", { class: "h3-card h3-stack" },
    only("edit",
      segments("redo", "What to make again", { both: "Both", picture: "Only the picture", sound: "Only the sound" }),
      row(["start", "From second", number("start")], ["end", "To second", number("end")], ["strength", "Strength, 0 to 1", number("strength")]),
      painting()),
    only("extend", row(["seconds", "Seconds to add", number("seconds")])),
    only("upscale", row(["short_edge", "New short edge", box("short_edge", { inputmode: "numeric" })], ["refine", "Refinement, 0 to 1", number("refine")])),
    only("edit extend upscale",
      prompt(),
      el("details", {}, el("summary", {}, "Sampling"),
        row(["preset", "Preset", list("preset", same(offer.presets))], ["takes", "Takes", list("takes", same(takes), Number)],
          ["seed", "Seed", box("seed", { inputmode: "numeric" })], ["steps", "Steps", box("steps", { inputmode: "numeric" })])),
      notesAt("plan"), notesAt("send"),
      el("div", { class: "h3-send" }, planOf(toolSheet, figures), Object.entries(SENDS).map(([name, text]) => sends(text, make, { class: "h3-button primary", "data-for": name })))),
    only("export", exporting()),
    budget());
  const node = el("div", { id: "tools", class: "h3-stack" }, el("div", { class: "h3-tabs" }, tabs), panel);

  const draw = whenChanged((open, isDraft) => keepingFocus(node, () => {
    node.hidden = open === undefined;
    panel.hidden = !open;
    for (const tab of tabs) tab.ariaExpanded = tab.dataset.tool === open;
    for (const part of panel.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(open);
    Object.assign(tabs[2], { textContent: isDraft ? "Finish" : TOOLS.upscale, className: `h3-button ${isDraft ? "next" : ""}` });
  }));
  const redraw = () => draw(tool.value?.tool, watched.value?.job?.kind === "draft");
  redraw();
  tool.subscribe(redraw);
  return node;
}
