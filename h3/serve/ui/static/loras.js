// The chosen LoRAs, each with its strength.

import { button, el, fill, whenChanged } from "./dom.js";
import { plan } from "./server.js";

export function mount({ element, props, watch }) {
  function set(name, scale) {
    const chosen = { ...props.value, [name]: scale };
    if (scale === null) delete chosen[name];
    props.value = chosen;
    refresh();
  }

  const row = ([name, scale]) =>
    el("div", { class: "h3-line" },
      el("span", { class: "h3-name" }, name),
      el("input", { type: "number", step: 0.05, value: scale, "aria-label": `Strength of ${name}`, onchange: (event) => set(name, Number(event.target.value)) }),
      button("✕", () => set(name, null), { "aria-label": `Remove ${name}` }));

  const draw = whenChanged((chosen, offered) => {
    const left = offered.filter((name) => !(name in chosen));
    const add = el("select", { "aria-label": "Add a LoRA", disabled: !left.length, onchange: (event) => set(event.target.value, 1) },
      el("option", { value: "" }, "Add a LoRA…"), left.map((name) => el("option", { value: name }, name)));
    const none = el("small", {}, "Start the server with --lora-dir to offer some.");
    fill(element, el("div", { class: "h3-line" }, el("span", {}, "LoRAs"), offered.length ? add : none), Object.entries(chosen).map(row));
  });
  const refresh = () => draw(props.value ?? {}, plan.value?.loras ?? []);
  watch("value", refresh);
  plan.subscribe(refresh);
  refresh();
}
