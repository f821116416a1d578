// The references, in the order that gives them their labels.

import { button, el, keepingFocus, keyed, options, show } from "../dom.js";
import { acceptDrops, picker, withFile } from "../pickers.js";
import { addFiles, change, draft, notesAt, review, uploadsAt } from "./draft.js";
import { fileParts } from "./files.js";

const USES = { all: "Picture and sound", video: "Picture only", sound: "Sound only" };
const DRAGGED = "application/x-h3-reference";

const files = () => draft.value.references;
const placeOf = (key) => files().findIndex((file) => file.key === key);
const edit = (key, part) => change({ references: files().map((file) => (file.key === key ? { ...file, ...part } : file)) });

function move(key, to) {
  const from = placeOf(key);
  if (from >= 0 && files()[to]) change({ references: files().toSpliced(from, 1).toSpliced(to, 0, files()[from]) });
}

function card({ key, filename, kind, has_sound }) {
  const parts = fileParts(key);
  const use = el("select", { "aria-label": `What to use of ${filename}`, onchange: () => edit(key, { use: use.value }) }, options(USES));
  const start = el("input", { type: "text", inputmode: "decimal", "aria-label": `Start of ${filename}`, oninput: () => edit(key, { start: start.value }) });
  const [up, down] = [["↑", -1, "up"], ["↓", 1, "down"]].map(([arrow, by, way]) =>
    button(arrow, () => move(key, placeOf(key) + by), { "aria-label": `Move ${filename} ${way}` }));
  const remove = button("✕", () => change({ references: files().toSpliced(placeOf(key), 1) }), { "aria-label": `Remove ${filename}` });
  const timed = kind !== "picture" && kind !== "missing";
  const node = el("li", {
    class: "h3-reference",
    ondragstart: (event) => event.dataTransfer.setData(DRAGGED, key),
    ondragover: (event) => event.dataTransfer.types.includes(DRAGGED) && event.preventDefault(),
    ondrop: (event) => event.dataTransfer.types.includes(DRAGGED) && move(event.dataTransfer.getData(DRAGGED), placeOf(key)),
  },
    parts.view,
    el("div", { class: "h3-about", draggable: "true" }, el("div", { class: "h3-line" }, parts.labels, el("span", { class: "h3-name" }, filename)), parts.caption),
    el("div", { class: "h3-line h3-choices" },
      timed && [kind === "video" && has_sound && use, el("label", { class: "h3-line" }, "from", start, "s")],
      el("span", { class: "h3-line last" }, up, down, remove)),
    notesAt(key, timed ? start : remove));
  function update(file) {
    parts.update();
    show(use, file.use);
    show(start, file.start);
    // Not `disabled`, which would drop the focus when the card reaches the end.
    up.ariaDisabled = placeOf(key) === 0;
    down.ariaDisabled = placeOf(key) === files().length - 1;
  }
  return { node, update };
}

export function references(offer) {
  const take = (chosen) => addFiles("references", chosen, offer.upload_bytes, (file) => change({ references: withFile(files(), file) }));
  const cards = el("ol", { class: "h3-stack" });
  const node = el("div", { id: "references", class: "h3-stack" },
    cards,
    uploadsAt("references"),
    picker([el("b", {}, "Add references"), "Up to 9 pictures, 3 videos and 3 sounds; 12 in all"], { multiple: true, "aria-label": "Add references" }, take),
    notesAt("references"));
  const draw = keyed(cards, card);
  for (const source of [draft, review]) source.subscribe(() => keepingFocus(node, () => draw(files())));
  return acceptDrops(node, take);
}
