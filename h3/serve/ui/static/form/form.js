// The form. Its fields scroll above the plan and Generate, never under them.

import { el, pane, same } from "../dom.js";
import { draft, formSheet, notesAt, openDraft, segments } from "./draft.js";
import { keyframes } from "./keyframes.js";
import { plan } from "./plan.js";
import { prompt } from "./prompt.js";
import { references } from "./references.js";
import { settings } from "./settings.js";

export function form(offer) {
  openDraft(offer);
  formSheet.startReviewing();
  const files = { Keyframes: keyframes(offer), References: references(offer) };
  draft.subscribe(({ mode }) => Object.entries(files).forEach(([name, node]) => (node.hidden = name !== mode)));
  return pane("form", "New clip",
    el("div", { class: "h3-fields h3-stack" },
      notesAt("reuse"),
      segments("mode", "Mode", same(offer.modes)),
      Object.values(files),
      prompt(offer),
      settings(offer),
      notesAt("plan")),
    plan());
}
