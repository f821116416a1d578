// What the keyframes and the references share: their labels, and each file shown as the model will get it.

import { button, el, fill, whenChanged } from "../dom.js";
import { count, dotted, length } from "../words.js";
import { draft, review } from "./draft.js";
import { labelsOf } from "./labels.js";
import { insertLabel } from "./prompt.js";

function media(input) {
  if (input.kind !== "picture") return el(input.kind, { src: input.url, controls: true, preload: "metadata" });
  return el("a", { href: input.url, target: "_blank", title: "As the model gets it" }, el("img", { src: input.url, alt: input.name }));
}

const describe = (input) =>
  dotted(input.width && `${input.width}×${input.height}`, input.kind !== "picture" && length(input.frames / 24 || input.sound_seconds), count(input.rows, "row"));

// Three elements for the file called `key`, and the function that keeps them true. While the review cannot show the file, as
// when its start time is half typed, the last view stays.
export function fileParts(key) {
  const [view, labels, caption] = [el("div", { class: "h3-view" }), el("span", { class: "h3-line" }), el("small")];
  const drawLabels = whenChanged((mine) =>
    fill(labels, mine.map(({ label }) => button(label, () => insertLabel(label), { class: "h3-label", title: "Put this label in the prompt" }))));
  const drawView = whenChanged((input) => {
    fill(view, media(input)).className = `h3-view ${input.kind}`;
    caption.textContent = describe(input);
  });
  function update() {
    drawLabels(labelsOf(draft.value)?.filter((entry) => entry.key === key) ?? []);
    if (review.value?.inputs[key]) drawView(review.value.inputs[key]);
  }
  return { view, labels, caption, update };
}
