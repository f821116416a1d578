// The chosen LoRAs, each with its strength.

import { button, el, fill, keepingFocus, keyed, show, whenChanged } from "../dom.js";

function chosenRow(name, set) {
  const input = el("input", { type: "text", inputmode: "decimal", "aria-label": `Strength of ${name}`, oninput: () => set(name, input.value) });
  const node = el("div", { class: "h3-line" }, el("span", { class: "h3-name" }, name), input, button("✕", () => set(name, null), { "aria-label": `Remove ${name}` }));
  return { node, update: ({ strength }) => show(input, strength) };
}

export function loras({ fields, change, notesAt, review }) {
  function set(name, strength) {
    const loras = { ...fields.value.loras, [name]: strength };
    if (strength === null) delete loras[name];
    change({ loras });
  }
  const add = el("select", { "aria-label": "Add a LoRA", onchange: () => set(add.value, "1") });
  const none = el("small", {}, "Start the server with --lora-dir to offer some.");
  const chosen = el("div", { class: "h3-stack" });
  const node = el("div", { class: "h3-loras h3-card" }, el("div", { class: "h3-line" }, "LoRAs", add, none), chosen, notesAt("loras"));
  const drawChosen = keyed(chosen, ({ key }) => chosenRow(key, set));
  const draw = whenChanged((strengths, offered) => keepingFocus(node, () => {
    fill(add, el("option", { value: "" }, "Add a LoRA…"), offered.filter((name) => !(name in strengths)).map((value) => el("option", { value }, value)));
    none.hidden = !(add.hidden = !offered.length);
    drawChosen(Object.entries(strengths).map(([key, strength]) => ({ key, strength })));
  }));
  for (const source of [fields, review]) source.subscribe(() => draw(fields.value.loras, review.value?.loras ?? []));
  return node;
}
