// The title, the choice between a clip and a film, how the workers are, and the way out.

import { el, whenChanged } from "./dom.js";
import { state } from "./server.js";
import { radios } from "./sheet/controls.js";
import { view } from "./view.js";
import { dotted, size } from "./words.js";

function describe({ offline, model, health }) {
  if (offline) return ["bad", "The server cannot be reached. Queued jobs go on when it is back."];
  if (health.problem) return ["bad", `The workers cannot start: ${health.problem}`];
  if (health.paused) return ["bad", `The queue waits: ${health.paused}`];
  if (!health.ready) return ["waiting", dotted(model, "starting the workers")];
  return ["good", dotted(model, health.machine, health.memory && size(health.memory))];
}

export function masthead(offer) {
  const status = el("span", { role: "status" });
  const draw = whenChanged((kind, text) => Object.assign(status, { className: `h3-health ${kind}`, textContent: text }));
  state.subscribe((now) => draw(...describe(now)));
  const views = radios("view", "What to make", { form: "Clip", board: "Storyboard" }, (name) => view.publish({ name }));
  view.subscribe(({ name }) => views.mark(name));
  return el("header", {},
    el("h1", {}, el("img", { src: "studio/static/icon.svg", alt: "" }), "h3 studio"),
    views.node,
    status,
    offer.signed_in && el("form", { method: "post", action: "logout" }, el("button", { class: "h3-button" }, "Sign out")));
}
