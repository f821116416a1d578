// Taking files in, by a drop or from the browser's dialogue.

import { el } from "./dom.js";

// Tells an entry of a list from another that is like it.
export const withKey = (entry) => ({ ...entry, key: crypto.getRandomValues(new Uint32Array(2)).join("") });

// `files` with one more. One that a reused clip or an opened story lacks goes back into its own place, and keeps its settings.
export function withFile(files, file, settings) {
  const place = files.findIndex(({ kind, filename }) => kind === "missing" && filename === file.filename);
  return place < 0 ? [...files, withKey({ ...file, use: "all", start: "0", ...settings })] : files.with(place, withKey({ ...files[place], ...file }));
}

// `take` gets the files that are dropped on `node`, and the event.
export function acceptDrops(node, take) {
  const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
  node.addEventListener("dragover", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    event.stopPropagation();
    node.classList.add("over");
  });
  node.addEventListener("dragleave", () => node.classList.remove("over"));
  node.addEventListener("drop", (event) => {
    node.classList.remove("over");
    if (!carriesFiles(event)) return;
    event.preventDefault();
    event.stopPropagation();
    take([...event.dataTransfer.files], event);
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
