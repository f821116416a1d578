// The title, and how the workers are.

import { dotted, el, fill, size, whenChanged } from "./dom.js";
import { state } from "./server.js";

function describe({ offline, model, health }) {
  if (offline) return ["bad", "The server cannot be reached. Queued jobs go on when it is back."];
  if (health.problem) return ["bad", `The workers cannot start: ${health.problem}`];
  if (!health.ready) return ["waiting", dotted(model, "starting the workers")];
  return ["good", dotted(model, health.machine, health.memory && size(health.memory))];
}

export function mount({ element }) {
  const status = el("span", { role: "status" });
  fill(element, el("header", {}, el("h1", {}, el("img", { src: "studio/static/icon.svg", alt: "" }), "h3 studio"), status));
  const draw = whenChanged((kind, text) => {
    status.className = `h3-health ${kind}`;
    status.textContent = text;
  });
  state.subscribe((now) => draw(...describe(now)));
}
