// Taking files in, by a drop or from the browser's dialogue.

import { el } from "./dom.js";

// `take` gets the files that are dropped on `node`.
export function acceptDrops(node, take) {
  const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
  node.addEventListener("dragover", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    node.classList.add("over");
  });
  node.addEventListener("dragleave", () => node.classList.remove("over"));
  node.addEventListener("drop", (event) => {
    node.classList.remove("over");
    if (!carriesFiles(event)) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
  return node;
}

export function picker(text, attributes, take, kind = "h3-drop") {
  const input = el("input", { type: "file", ...attributes });
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) take(files);
  });
  return el("label", { class: kind }, input, text);
}
