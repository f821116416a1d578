// A time line with marks, and handles that move along it by pointer or by key. Times are in seconds, on whole frames.

import { el, fill, whenChanged } from "./dom.js";
import { length } from "./words.js";

export const FPS = 24;

const STEPS = [0.25, 0.5, 1, 2, 5, 10, 30, 60, 120];
const MOST_MARKS = 7;
const FRAMES = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -FPS, PageUp: FPS, Home: -Infinity, End: Infinity };

// A time as it is written into a box, and as it is read from one. NaN if the text is no number.
export const typed = (seconds) => String(Number(seconds.toFixed(3)));
export const read = (text) => (text.trim() ? Number(text.replace(",", ".")) : NaN);

// Calls `move(event)` from a press on `node` until its release, wherever the pointer goes.
export function onDrag(node, move, { start, end } = {}) {
  node.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    event.stopPropagation();
    node.setPointerCapture(event.pointerId);
    (start ?? move)(event);
  });
  node.addEventListener("pointermove", (event) => node.hasPointerCapture(event.pointerId) && event.target === node && move(event));
  node.addEventListener("lostpointercapture", (event) => event.target === node && end?.());
}

export function ruler(...layers) {
  const marks = el("div", { class: "h3-marks", "aria-hidden": "true" });
  const node = el("div", { class: "h3-ruler" }, layers, marks);
  let total = 1;
  const share = (seconds) => `${100 * Math.min(1, Math.max(0, seconds / total))}%`;
  const onFrame = (seconds) => Math.min(total, Math.max(0, Math.round(seconds * FPS) / FPS));

  function timeAt(x) {
    const { left, width } = node.getBoundingClientRect();
    return onFrame(((x - left) / width) * total);
  }

  const setLength = whenChanged((seconds) => {
    total = seconds;
    const step = STEPS.find((step) => total / step < MOST_MARKS) ?? STEPS.at(-1);
    const times = Array.from({ length: Math.ceil((0.93 * total) / step) }, (_, index) => index * step); // the last needs room for its text
    fill(marks, times.map((time) => el("span", { style: `left: ${share(time)}` }, `${time} s`)));
  });

  // A slider on this line. It only asks, through `move(seconds)`, and stands where `place(seconds)` puts it.
  function handle(name, kind, move, ...face) {
    const grip = el("div", { class: `h3-handle ${kind}`, role: "slider", tabindex: 0, "aria-label": name, "aria-valuemin": 0 }, ...face);
    let now = 0, offset = 0; // from the pointer to the time that the handle marks, in pixels, so that a press does not move it
    function start({ clientX }) {
      const { left, width } = node.getBoundingClientRect();
      offset = left + (now / total) * width - clientX;
    }
    onDrag(grip, ({ clientX }) => move(timeAt(clientX + offset)), { start });
    grip.addEventListener("keydown", (event) => {
      if (!(event.key in FRAMES)) return;
      event.preventDefault();
      move(onFrame(now + (FRAMES[event.key] * (event.shiftKey ? 6 : 1)) / FPS));
    });
    function place(seconds) {
      if (!Number.isNaN(seconds)) now = Math.min(total, Math.max(0, seconds));
      grip.style.left = share(now);
      Object.assign(grip, { ariaValueNow: now.toFixed(2), ariaValueMax: total.toFixed(2), ariaValueText: length(now) });
    }
    return { node: grip, place };
  }

  return { node, share, timeAt, setLength, handle };
}
