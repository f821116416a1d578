// The first and the last frame.

import { button, el, fill, note, whenChanged } from "./dom.js";
import { acceptDrops, caption, labels, picker, view } from "./files.js";
import { plan, upload } from "./server.js";

const SLOTS = { first_frame: ["first", "First frame"], last_frame: ["last", "Last frame"] };

export function mount({ element, props, watch }) {
  let message = null;

  function set(name, file) {
    props.value = { ...props.value, [name]: file };
    refresh();
  }

  async function take(name, [chosen]) {
    message = ["quiet", `Reading ${chosen.name}…`];
    refresh();
    try {
      const file = await upload(chosen, props.max_bytes);
      if (file.kind === "video" || file.kind === "sound") throw new Error(`${file.filename} is a ${file.kind}, and a keyframe must be a picture.`);
      message = null;
      set(name, file);
    } catch (error) {
      message = ["error", error.message];
      refresh();
    }
  }

  function slot(name, file, inputs) {
    const [role, title] = SLOTS[name];
    const input = inputs.find((entry) => entry.role === role && entry.source.path === file?.id);
    const content = !file
      ? [picker([el("b", {}, title), "Drop a picture, or click"], { accept: "image/*,.heic", "aria-label": title }, (files) => take(name, files))]
      : [view(input, file),
         el("div", { class: "h3-line" }, el("b", {}, title), labels(input), button("✕", () => set(name, null), { "aria-label": `Remove the ${title.toLowerCase()}` })),
         el("small", {}, caption(input))];
    return acceptDrops(el("div", { class: "h3-slot" }, ...content), (files) => take(name, files));
  }

  const draw = whenChanged((files, inputs) =>
    fill(element, el("div", { class: "h3-slots" }, Object.keys(SLOTS).map((name) => slot(name, files[name], inputs))), message && note(...message)));
  const refresh = () => draw(props.value ?? {}, plan.value?.inputs ?? [], message);
  watch("value", refresh);
  plan.subscribe(refresh);
  refresh();
}
