// The form. Its fields scroll above the plan and Generate, never under them.

import { el, pane } from "../dom.js";
import { segments } from "./controls.js";
import { change, draft, openDraft } from "./draft.js";
import { keyframes } from "./keyframes.js";
import { plan } from "./plan.js";
import { prompt } from "./prompt.js";
import { references } from "./references.js";
import { notesAt, startReviewing } from "./review.js";
import { settings } from "./settings.js";

export function form(offer) {
  openDraft(offer);
  startReviewing();
  const files = { Keyframes: keyframes(offer), References: references(offer) };
  draft.subscribe(({ mode }) => Object.entries(files).forEach(([name, node]) => (node.hidden = name !== mode)));
  const modes = Object.fromEntries(offer.modes.map((mode) => [mode, mode]));
  return pane("form", "New clip",
    el("div", { class: "h3-fields h3-stack" },
      notesAt("reuse"),
      segments("mode", "Mode", modes, ({ mode }) => mode, (mode) => change({ mode })),
      Object.values(files),
      prompt(offer),
      settings(offer),
      notesAt("plan")),
    plan());
}
