// Files with a place in time: guides, and a sound track. The form and the storyboard both have them.

import { button, el, keepingFocus, keyed, show, textBox } from "../dom.js";
import { acceptDrops, picker, withFile } from "../pickers.js";
import { FPS, read, ruler, typed } from "../ruler.js";

const face = ({ id, kind }) => ({ sound: "♪", missing: "?" })[kind] ?? el("img", { src: `studio/face?${new URLSearchParams({ id })}`, alt: "", draggable: "false" });

// A line for each file: its name, a box for the time called `time` if there is one, and a button that removes it.
// `files()` gives the list, `set(list)` changes it, and `labels(file)` gives any text to stand before a name.
export function fileLines({ notesAt }, { files, set, time, word, labels }) {
  const node = el("ol", { class: "h3-stack" });
  const draw = keyed(node, ({ key, filename }) => {
    const box = time && textBox({ inputmode: "decimal", "aria-label": `Time of ${filename}`, oninput: () => set(edited(files(), key, { [time]: box.value })) });
    const remove = button("✕", () => set(files().filter((file) => file.key !== key)), { "aria-label": `Remove ${filename}` });
    const label = el("small");
    const line = el("div", { class: "h3-line" }, label, el("span", { class: "h3-name" }, filename), box && el("label", { class: "h3-line" }, word, box, "s"), remove);
    function update(file) {
      label.textContent = labels?.(file) ?? "";
      if (box) show(box, file[time]);
    }
    return { node: el("li", { class: "h3-stack" }, line, notesAt(key, box || remove)), update };
  });
  return { node, update: () => draw(files()) };
}

const edited = (files, key, part) => files.map((file) => (file.key === key ? { ...file, ...part } : file));

// `at` is the place of the list's own notes, and `seconds()` is the length of the time line.
export function guides(sheet, { at, files, set, seconds, limit }) {
  const pins = el("div");
  const line = ruler(el("small", { class: "h3-hint" }, "Drop a picture, clip or sound at its time"), pins);
  const take = (chosen, time) => sheet.addFiles(at, chosen, limit, (file) => set(withFile(files(), file, { at: typed(time) })));
  const drawPins = keyed(pins, (file) => {
    const pin = line.handle(`Place of ${file.filename}`, "pin", (time) => set(edited(files(), file.key, { at: typed(time) })), face(file));
    return { node: pin.node, update: (now) => pin.place(read(now.at) < 0 ? seconds() + read(now.at) : read(now.at)) };
  });
  const lines = fileLines(sheet, { files, set, time: "at", word: "at" });
  const middle = () => Math.round((seconds() * FPS) / 2) / FPS;
  const node = el("div", { class: "h3-guides h3-stack" },
    el("div", { class: "h3-line" }, "Guides", picker("Add a guide…", { multiple: true, "aria-label": "Add a guide" }, (chosen) => take(chosen, middle()), "h3-button last")),
    acceptDrops(line.node, (chosen, { clientX }) => take(chosen, line.timeAt(clientX))),
    lines.node, sheet.uploadsAt(at), sheet.notesAt(at));
  const update = () => keepingFocus(node, () => {
    line.setLength(seconds());
    drawPins(files());
    lines.update();
  });
  return { node, update };
}

// For a sheet's field `sound`.
export function soundTrack(sheet, limit) {
  const files = () => [sheet.fields.value.sound].filter(Boolean);
  const set = (list) => sheet.change({ sound: list.at(-1) ?? null });
  const take = ([chosen]) => sheet.addFiles("sound", [chosen], limit, (file) => {
    if (!file.has_sound) throw new Error(`${file.filename} has no sound.`);
    set(withFile(files(), file));
  });
  const lines = fileLines(sheet, { files, set, time: "start", word: "from" });
  const node = el("div", { class: "h3-stack" },
    el("div", { class: "h3-line" }, "Your own sound track", picker("Choose…", { "aria-label": "Your own sound track" }, take, "h3-button last")),
    lines.node, sheet.uploadsAt("sound"), sheet.notesAt("sound"));
  sheet.fields.subscribe(() => keepingFocus(node, lines.update));
  return acceptDrops(node, take);
}
