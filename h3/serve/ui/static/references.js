// The references, in the order that gives them their labels.

import { button, el, fill, note, whenChanged } from "./dom.js";
import { acceptDrops, caption, labels, picker, view } from "./files.js";
import { plan, upload } from "./server.js";

const USES = { all: "Picture and sound", video: "Picture only", sound: "Sound only" };
const PLACE = "application/x-h3-reference";

export function mount({ element, props, watch }) {
  let problems = [];
  let reading = null;
  const list = () => [...(props.value ?? [])];

  function set(files) {
    props.value = files;
    refresh();
  }

  function move(from, to) {
    const files = list();
    files.splice(to, 0, ...files.splice(from, 1));
    set(files);
  }

  async function take(chosen) {
    problems = [];
    for (const file of chosen) {
      reading = file.name;
      refresh();
      try {
        const kept = await upload(file, props.max_bytes);
        set([...list(), { ...kept, use: "all", start: 0 }]);
      } catch (error) {
        problems.push(error.message);
      }
    }
    reading = null;
    refresh();
  }

  function choices(file, index) {
    const change = (part) => set(list().with(index, { ...file, ...part }));
    const use = el("select", { "aria-label": `What to use of ${file.filename}`, onchange: (event) => change({ use: event.target.value }) },
      Object.entries(USES).map(([value, text]) => el("option", { value, selected: value === file.use }, text)));
    const start = el("input", { type: "number", min: 0, step: 0.5, value: file.start, onchange: (event) => change({ start: Number(event.target.value) }) });
    return file.kind !== "picture" && el("div", { class: "h3-line" }, file.kind === "video" && file.has_sound && use, el("label", {}, "from ", start, " s"));
  }

  function card(file, index, count, input) {
    const step = (text, by, way) => button(text, () => move(index, index + by), { "aria-label": `Move ${file.filename} ${way}`, disabled: index + by < 0 || index + by >= count });
    return el("li", {
      class: "h3-reference",
      draggable: "true",
      ondragstart: (event) => event.dataTransfer.setData(PLACE, index),
      ondragover: (event) => event.dataTransfer.types.includes(PLACE) && event.preventDefault(),
      ondrop: (event) => event.dataTransfer.types.includes(PLACE) && move(Number(event.dataTransfer.getData(PLACE)), index),
    },
      view(input, file),
      el("div", { class: "h3-about" },
        el("div", { class: "h3-line" }, labels(input), el("span", { class: "h3-name" }, file.filename)),
        el("small", {}, caption(input)),
        choices(file, index)),
      el("div", { class: "h3-tools" }, step("↑", -1, "up"), step("↓", 1, "down"),
        button("✕", () => set(list().toSpliced(index, 1)), { "aria-label": `Remove ${file.filename}` })));
  }

  const draw = whenChanged((files, inputs) => {
    // One file's label depends on all before it, so a review of another list says nothing about this one.
    const same = (file, { source }) => file.id === source.path && file.use === source.use && file.start === source.start;
    const current = inputs.length === files.length && files.every((file, index) => same(file, inputs[index]));
    fill(element,
      el("ol", {}, files.map((file, index) => card(file, index, files.length, current ? inputs[index] : null))),
      picker(reading ? `Reading ${reading}…` : [el("b", {}, "Add references"), "Up to 9 pictures, 3 videos and 3 sounds; 12 in all"], { multiple: true, "aria-label": "Add references" }, take),
      problems.map((problem) => note("error", problem)));
  });
  const refresh = () => draw(list(), plan.value?.inputs ?? [], problems, reading);
  acceptDrops(element, take);
  watch("value", refresh);
  plan.subscribe(refresh);
  refresh();
}
