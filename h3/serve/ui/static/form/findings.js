// The prompt checker's findings. A click puts the cursor where one is.

import { button, el, fill, note, whenChanged } from "../dom.js";
import { review } from "./draft.js";

export function findings(box) {
  function goTo(offset) {
    const at = [...box.value].slice(0, offset).join("").length; // Python counts code points
    box.setSelectionRange(at, at);
    box.focus();
  }
  const finding = ({ line, message, offset, severity }) =>
    button([el("b", {}, `Line ${line}: `), message], () => goTo(offset), { class: `h3-note ${severity}` });
  const node = el("div", { id: "findings", class: "h3-notes" });
  const draw = whenChanged(({ structured, right, found }) =>
    fill(node,
      !structured && note("quiet", "H3 was trained on long, structured prompts. Expand writes one from your words, for you to edit."),
      right && note("good", "The structure is right."),
      found.map(finding)));
  review.subscribe((now) => draw(now.findings));
  return node;
}
