// What Generate will make, and what it will cost.

import { dotted, duration, el, fill, note, size } from "./dom.js";
import { plan } from "./server.js";

const figure = (value, caption) => el("div", {}, el("strong", {}, value), el("span", {}, caption));

function figures(p) {
  const time = p.expected_seconds == null
    ? figure("Not timed yet", `${p.steps} steps`)
    : figure(`About ${duration(p.expected_seconds * p.takes)}`, `${p.takes > 1 ? `${p.takes} × ` : ""}${p.steps} steps`);
  const rows = `${p.rows.toLocaleString("en")} rows`;
  const bytes = p.gpu_bytes || p.host_bytes;
  return el("div", { class: "h3-figures" },
    figure(`${p.width}×${p.height}`, rows),
    figure(`${p.seconds.toFixed(2)} s`, `${p.frames} frames`),
    time,
    bytes && figure(size(bytes), p.gpu_bytes ? "GPU memory" : "memory"));
}

export function mount({ element, props, watch }) {
  function draw() {
    const p = props.value;
    if (!p) return;
    fill(element,
      p.error && note("error", p.error),
      (p.warnings ?? []).map((warning) => note("warning", warning)),
      p.width && figures(p),
      p.approximations?.length && note("quiet", `Approximate: ${dotted(...p.approximations)}`));
    plan.publish(p);
  }
  watch("value", draw);
  draw();
}
