// Settings that a clip and a film both have.

import { el, same } from "../dom.js";

const CANVAS = /^\s*(\d+)\s*[xX×*]\s*(\d+)\s*$/;

// A width and a height leave no shape marked. Choosing one then keeps only their short edge.
export function shapeField({ fields, change, notesAt, segments }, { shapes }) {
  function choose(aspect) {
    const [, ...sides] = fields.value.size.match(CANVAS) ?? [];
    change({ aspect, size: sides.length ? String(Math.min(...sides)) : fields.value.size });
  }
  const custom = el("small");
  fields.subscribe(({ size }) => (custom.textContent = CANVAS.test(size) ? `Custom: ${size}` : ""));
  return el("div", { class: "h3-field" },
    el("div", { class: "h3-line" }, "Shape", custom),
    segments("aspect", "Shape", { ...same(shapes), auto: "Auto" }, (form) => !CANVAS.test(form.size) && form.aspect, choose),
    notesAt("aspect"));
}

export function moreSettings({ box, list, row }, offer) {
  return el("details", { class: "h3-card" }, el("summary", {}, "More settings"),
    row(["steps", "Steps", box("steps", { placeholder: "the preset's", inputmode: "numeric" })],
      ["sampler", "Sampler", list("sampler", { "": "the preset's", ...same(offer.samplers) })]),
    row(["size", "Short edge, or W×H", box("size", { placeholder: offer.short_edge })],
      ["reference_size", 'Reference edge, or "match"', box("reference_size", { placeholder: offer.reference_edge })]));
}
