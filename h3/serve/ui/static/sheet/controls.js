// Controls that show one field of the draft. They are the browser's own, so keys, lists and touch work as everywhere.

import { el, options } from "../dom.js";
import { change, draft } from "./draft.js";
import { notesAt } from "./review.js";

// Setting a box to the text that it has would move the cursor.
export function show(control, value) {
  if (control.value !== String(value)) control.value = value;
}

export function bound(name, control, read = String) {
  control.addEventListener("input", () => change({ [name]: read(control.value) }));
  draft.subscribe((form) => show(control, form[name]));
  return control;
}

// Numbers are typed as text: a number box would hide a slip, or round a seed.
export const box = (name, more) => bound(name, el("input", { type: "text", autocomplete: "off", ...more }));

export const list = (name, texts, read) => bound(name, el("select", {}, options(texts)), read);

// Labelled controls side by side, with their notes below at the full width. Each is [field's name, label, control].
export const row = (...fields) =>
  el("div", { class: "h3-row" },
    fields.map(([name, label, control]) => el("div", { class: `h3-field ${name}` }, el("label", { for: (control.id = `field-${name}`) }, label), control)),
    fields.map(([name, , control]) => notesAt(name, control)));

// Radio buttons drawn as a row of segments. `chosen(form)` gives the value to mark, if any.
export function segments(name, label, texts, chosen, choose) {
  const radios = Object.keys(texts).map((value) => el("input", { type: "radio", name, value, onchange: () => choose(value) }));
  draft.subscribe((form) => radios.forEach((radio) => (radio.checked = radio.value === chosen(form))));
  return el("div", { class: "h3-segments", role: "radiogroup", "aria-label": label }, radios.map((radio) => el("label", {}, radio, texts[radio.value])));
}
