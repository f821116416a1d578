// Controls that show one field of a sheet. They are the browser's own, so keys, lists and touch work as everywhere.

import { el, options, show, textBox } from "../dom.js";

export function controls({ prefix, fields, change, notesAt }) {
  function bound(name, control, read = String) {
    control.addEventListener("input", () => change({ [name]: read(control.value) }));
    fields.subscribe((now) => now && show(control, now[name]));
    return control;
  }

  const box = (name, more) => bound(name, textBox(more));

  const list = (name, texts, read) => bound(name, el("select", {}, options(texts)), read);

  // Labelled controls side by side, with their notes below at the full width. Each is [field's name, label, control].
  const row = (...parts) =>
    el("div", { class: "h3-row" },
      parts.map(([name, label, control]) => el("div", { class: `h3-field ${name}` }, el("label", { for: (control.id = `${prefix}field-${name}`) }, label), control)),
      parts.map(([name, , control]) => notesAt(name, control)));

  // `chosen(fields)` gives the value to mark, if any.
  function segments(name, label, texts, chosen = (now) => now[name], choose = (value) => change({ [name]: value })) {
    const { node, mark } = radios(prefix + name, label, texts, choose);
    fields.subscribe((now) => now && mark(chosen(now)));
    return node;
  }

  return { bound, box, list, row, segments };
}

// Radio buttons drawn as a row of segments, and the function that marks one.
export function radios(name, label, texts, choose) {
  const inputs = Object.keys(texts).map((value) => el("input", { type: "radio", name, value, onchange: () => choose(value) }));
  const node = el("div", { class: "h3-segments", role: "radiogroup", "aria-label": label }, inputs.map((input) => el("label", {}, input, texts[input.value])));
  return { node, mark: (chosen) => inputs.forEach((input) => (input.checked = input.value === chosen)) };
}
