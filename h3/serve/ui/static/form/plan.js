// What Generate will make and what it will cost, and Generate itself.

import { button, el, fill, note, whenChanged } from "../dom.js";
import { attempt } from "../remarks.js";
import { watch } from "../screen/watching.js";
import { poll, send } from "../server.js";
import { count, dotted, duration, length, size } from "../words.js";
import { arriving } from "./arrivals.js";
import { goToNote, notes, notesAt, review, soundForm } from "./review.js";

const figure = (value, caption, title) => el("div", { title }, el("strong", {}, value), el("small", {}, caption));

function figures(plan) {
  const steps = `${plan.takes > 1 ? `${plan.takes} × ` : ""}${count(plan.steps, "step")}`;
  return [
    el("div", { class: "h3-figures" },
      figure(`${plan.width}×${plan.height}`, count(plan.rows, "row")),
      figure(length(plan.seconds), count(plan.frames, "frame")),
      figure(plan.expected_seconds == null ? "Not timed yet" : `About ${duration(plan.expected_seconds * plan.takes)}`, steps),
      plan.memory && figure(size(plan.memory.bytes), plan.memory.gpu ? "GPU memory" : "of tensors", plan.memory.gpu && plan.memory.how)),
    plan.approximations.length && note("quiet", `Approximate: ${dotted(...plan.approximations)}`),
  ];
}

// The notes themselves stand beside their causes, which may be out of sight. This counts them and leads to the worst.
function tally() {
  const node = el("div", { class: "h3-notes" });
  const draw = whenChanged((errors, others) => {
    const text = dotted(errors && `${count(errors, "thing")} to fix`, others && count(others, "note"));
    fill(node, text && button(`${text}: show`, () => goToNote(mine()[0]), { class: `h3-note ${errors ? "error" : "warning"}` }));
  });
  const mine = () => notes.value.filter(({ at }) => at !== "generate" && at !== "screen");
  notes.subscribe(() => draw(...["error", "warning"].map((kind) => mine().filter((said) => said.kind === kind).length)));
  return node;
}

async function generate() {
  const form = await soundForm();
  if (!form) return;
  const { id } = await send("studio/generate", form);
  await poll();
  watch(id, 0);
}

function generateButton() {
  const node = button("Generate", async () => {
    if (node.ariaDisabled) return;
    node.ariaDisabled = true;
    draw();
    await attempt("generate", generate);
    node.ariaDisabled = null;
    draw();
  }, { id: "generate" });
  const draw = () => (node.textContent = node.ariaDisabled && arriving.value.length ? `Waiting for ${arriving.value[0].name}…` : "Generate");
  arriving.subscribe(draw);
  return node;
}

export function plan() {
  const shown = el("div", { class: "h3-stack" });
  const draw = whenChanged((now) => fill(shown, now && figures(now)));
  review.subscribe((now) => draw(now.plan));
  return el("div", { id: "plan", class: "h3-stack" }, tally(), notesAt("generate"), shown, generateButton());
}
