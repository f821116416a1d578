// What Generate will make, and what it will cost.

import { dotted, duration, el, fill, note, size, whenChanged } from "./dom.js";
import { plan, state } from "./server.js";

const figure = (value, caption, title) => el("div", { title }, el("strong", {}, value), el("span", {}, caption));

function figures(p) {
  const time = p.expected_seconds == null
    ? figure("Not timed yet", `${p.steps} steps`)
    : figure(`About ${duration(p.expected_seconds * p.takes)}`, `${p.takes > 1 ? `${p.takes} × ` : ""}${p.steps} steps`);
  const rows = `${p.rows.toLocaleString("en")} rows`;
  return el("div", { class: "h3-figures" },
    figure(`${p.width}×${p.height}`, rows),
    figure(`${p.seconds.toFixed(2)} s`, `${p.frames} frames`),
    time,
    p.memory && figure(size(p.memory.bytes), p.memory.gpu ? "GPU memory" : "of tensors", p.memory.gpu && p.memory.how));
}

export function mount({ element, props, trigger, watch }) {
  function draw() {
    const p = props.value;
    if (!p) return;
    fill(element,
      el("div", { class: "h3-notes" }, p.error && note("error", p.error), (p.warnings ?? []).map((warning) => note("warning", warning))),
      p.width && figures(p),
      p.approximations?.length && note("quiet", `Approximate: ${dotted(...p.approximations)}`));
    plan.publish(p);
  }
  // The expected time comes from the clips made so far.
  const review = whenChanged(() => props.value && trigger("input"));
  state.subscribe((now) => review(now.health?.machine, now.ended.find((job) => job.done.length)?.id));
  watch("value", draw);
  draw();
}
