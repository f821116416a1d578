// The first and the last frame.

import { button, el, keyed } from "../dom.js";
import { acceptDrops, picker } from "../pickers.js";
import { addFiles, change, draft, notesAt, review, uploadsAt } from "./draft.js";
import { fileParts } from "./files.js";
import { KEYFRAMES } from "./labels.js";

const set = (name, file) => change({ keyframes: { ...draft.value.keyframes, [name]: file } });

function slot({ name, file }, limit) {
  const title = KEYFRAMES[name];
  const take = ([chosen]) => addFiles("keyframes", [chosen], limit, (kept) => {
    if (kept.kind === "video" || kept.kind === "sound") throw new Error(`${kept.filename} is a ${kept.kind}, and a keyframe must be a picture.`);
    set(name, kept);
  });
  const { view, labels, caption, update } = fileParts(name);
  const remove = button("✕", () => set(name, null), { class: "h3-button last", "aria-label": `Remove the ${title.toLowerCase()}` });
  const content = file
    ? [view, el("div", { class: "h3-line" }, el("b", {}, title), remove), el("div", { class: "h3-line" }, labels, caption)]
    : picker([el("b", {}, title), "Drop a picture, or click"], { accept: "image/*,.heic", "aria-label": title }, take);
  return { node: acceptDrops(el("div", { class: "h3-stack" }, content), take), update };
}

export function keyframes(offer) {
  const slots = el("div", { class: "h3-slots" });
  const draw = keyed(slots, (item) => slot(item, offer.upload_bytes));
  const items = (files) => Object.keys(KEYFRAMES).map((name) => ({ key: `${name} ${files[name]?.id}`, name, file: files[name] }));
  for (const source of [draft, review]) source.subscribe(() => draw(items(draft.value.keyframes)));
  return el("div", { id: "keyframes", class: "h3-stack" }, slots, uploadsAt("keyframes"), Object.keys(KEYFRAMES).map((name) => notesAt(name)), notesAt("keyframes"));
}
