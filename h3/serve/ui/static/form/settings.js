// The clip's length and shape, and how it is sampled.

import { el, same } from "../dom.js";
import { read } from "../ruler.js";
import { loras } from "../sheet/loras.js";
import { moreSettings, shapeField } from "../sheet/settings.js";
import { guides, soundTrack } from "../sheet/timed.js";
import { count, dotted } from "../words.js";
import { bound, box, change, draft, formSheet, list, notesAt, review, row } from "./draft.js";

function lengthField({ seconds: [min, max] }) {
  const typed = box("seconds", { id: "field-seconds", inputmode: "decimal" });
  return el("div", { class: "h3-length" },
    el("label", { for: typed.id }, "Length in seconds"), bound("seconds", el("input", { type: "range", min, max, step: 0.5, "aria-label": "Length slider" })), typed,
    notesAt("seconds", typed));
}

function timedFiles({ upload_bytes: limit }) {
  const seconds = () => review.value?.plan?.seconds ?? (read(draft.value.seconds) > 0 ? read(draft.value.seconds) : 5);
  const pinned = guides(formSheet, { at: "guides", files: () => draft.value.guides, set: (guides) => change({ guides }), seconds, limit });
  const used = el("small");
  for (const source of [draft, review]) source.subscribe(pinned.update);
  draft.subscribe(({ guides, sound }) => (used.textContent = dotted(guides.length && count(guides.length, "guide"), sound?.filename)));
  return el("details", { id: "timed", class: "h3-card" }, el("summary", {}, "Guides and sound ", used), pinned.node, soundTrack(formSheet, limit));
}

export function settings(offer) {
  const takes = Array.from({ length: offer.takes }, (_, index) => index + 1);
  return [
    el("div", { class: "h3-card" }, lengthField(offer), shapeField(formSheet, offer)),
    el("div", { class: "h3-card" },
      row(["preset", "Preset", list("preset", same(offer.presets))], ["takes", "Takes", list("takes", same(takes), Number)],
        ["seed", "Seed", box("seed", { placeholder: "random", inputmode: "numeric" })])),
    timedFiles(offer),
    loras(formSheet),
    moreSettings(formSheet, offer),
  ];
}
