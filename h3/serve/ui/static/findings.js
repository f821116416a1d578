// The prompt checker's findings. A click puts the cursor where one is.

import { el, fill, note } from "./dom.js";

function goTo(offset) {
  const box = document.querySelector("#prompt textarea");
  const at = [...box.value].slice(0, offset).join("").length; // Python counts code points
  box.setSelectionRange(at, at);
  box.focus();
}

const finding = (found) =>
  el("button", { type: "button", class: `h3-note ${found.severity}`, onclick: () => goTo(found.offset) },
    el("b", {}, `Line ${found.line}: `), found.message);

export function mount({ element, props, watch }) {
  function draw() {
    const { structured, findings } = props.value ?? {};
    if (!structured) fill(element, note("quiet", "H3 was trained on long, structured prompts. Expand writes one from your words, for you to edit."));
    else fill(element, !findings.some((found) => found.severity === "error") && note("good", "The structure is right."), findings.map(finding));
  }
  watch("value", draw);
  draw();
}
