// What Generate will make and what it will cost, and Generate itself.

import { el, note } from "../dom.js";
import { queueAndWatch } from "../screen/watching.js";
import { figure, planOf, sender, tally } from "../sheet/sending.js";
import { count, dotted, duration, length, size } from "../words.js";
import { formSheet, notesAt } from "./draft.js";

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

export function plan() {
  const sends = sender(formSheet);
  return el("div", { id: "plan", class: "h3-foot h3-stack" },
    tally(formSheet), notesAt("send"), planOf(formSheet, figures),
    el("div", { class: "h3-send" },
      sends("Generate", (form) => queueAndWatch("studio/generate", form), { id: "generate", class: "h3-button primary" }),
      sends("Draft four", (form) => queueAndWatch("studio/draft", form), { title: "Four quick takes at half the size. Finish the one that you like." })));
}
