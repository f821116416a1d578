// What the keyframes and the references share: taking files in, and showing them as the model will get them.

import { dotted, el } from "./dom.js";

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

function insert(label) {
  const box = document.querySelector("#prompt textarea");
  box.setRangeText(label, box.selectionStart, box.selectionEnd, "end");
  box.dispatchEvent(new Event("input", { bubbles: true }));
  box.focus();
}

export const labels = (input) =>
  (input?.labels ?? []).map((label) =>
    el("button", { type: "button", class: "h3-label", title: "Put this label in the prompt", onclick: () => insert(label) }, label));

export function view(input, file) {
  if (!input) return el("div", { class: "h3-view" }, file.kind);
  const shown = input.kind === "picture"
    ? el("a", { href: input.url, target: "_blank", title: "As the model gets it" }, el("img", { src: input.url, alt: file.filename }))
    : el(input.kind, { src: input.url, controls: true, preload: "metadata" });
  return el("div", { class: `h3-view ${input.kind}` }, shown);
}

export function caption(input) {
  if (!input) return "";
  const seconds = input.frames ? input.frames / 24 : input.sound_seconds;
  return dotted(input.width && `${input.width}×${input.height}`, seconds && `${seconds.toFixed(1)} s`, `${input.rows.toLocaleString("en")} rows`);
}
