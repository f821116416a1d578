// Painting, over the picture, the region to make again. By keyboard, the arrows move the brush, and paint with Shift or Space.

import { el } from "../dom.js";
import { onDrag } from "../ruler.js";
import { watched } from "../screen/watching.js";
import { brush, change, tool } from "./tool.js";

const WIDTH = 640; // of the canvas, in pixels
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MIDDLE = [0.5, 0.5];
const KEY_STEP = 0.04; // of the picture's side

const within = (share) => Number(Math.min(1, Math.max(0, share)).toFixed(3));

export function region() {
  const canvas = el("canvas", { class: "h3-region", role: "application", "aria-label": "Region. Arrows move the brush; Space, or Shift with an arrow, paints" });
  const pen = canvas.getContext("2d");
  let stroke = null, tip = MIDDLE; // the stroke in hand, and where the brush is

  function draw() {
    const form = tool.value;
    canvas.hidden = form?.tool !== "edit" || form.redo === "sound" || !(brush.value.on || form.strokes.length);
    if (canvas.hidden) return;
    const { width, height } = watched.value.job;
    Object.assign(canvas, { width: WIDTH, height: Math.round((WIDTH * height) / width), tabIndex: brush.value.on ? 0 : -1 }); // this clears it
    canvas.classList.toggle("painting", brush.value.on);
    const pixels = ([x, y]) => [x * canvas.width, y * canvas.height];
    for (const { width, points } of [...form.strokes, stroke].filter(Boolean)) {
      Object.assign(pen, { strokeStyle: "#f97316", lineWidth: width * WIDTH, lineCap: "round", lineJoin: "round" }).beginPath();
      pen.moveTo(pixels(points[0])[0] - 0.1, pixels(points[0])[1]); // a line of no length would not be drawn
      for (const point of points) pen.lineTo(...pixels(point));
      pen.stroke();
    }
    if (!brush.value.on) return;
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: 3 }).beginPath();
    pen.arc(...pixels(tip), (brush.value.width * WIDTH) / 2, 0, 2 * Math.PI);
    pen.stroke();
  }

  // The canvas is fitted into the stage as the video is, with bars at two sides.
  function pointAt({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    const scale = Math.min(box.width / canvas.width, box.height / canvas.height);
    return [0.5 + (clientX - box.left - box.width / 2) / (scale * canvas.width), 0.5 + (clientY - box.top - box.height / 2) / (scale * canvas.height)].map(within);
  }

  const paint = (points) => change({ strokes: [...tool.value.strokes, { width: brush.value.width, points }] });
  function end() {
    const { points } = stroke;
    stroke = null;
    paint(points);
  }
  onDrag(canvas, (event) => (stroke ??= { width: brush.value.width, points: [] }).points.push(pointAt(event)), { end });
  for (const name of ["pointerdown", "pointermove"]) canvas.addEventListener(name, (event) => ((tip = pointAt(event)), draw()));
  canvas.addEventListener("keydown", (event) => {
    const [from, way] = [tip, ARROWS[event.key] ?? [0, 0]];
    if (!ARROWS[event.key] && event.key !== " ") return;
    event.preventDefault();
    tip = from.map((share, axis) => within(share + KEY_STEP * way[axis]));
    if (event.shiftKey || event.key === " ") paint([from, tip]);
    else draw();
  });

  brush.subscribe(({ on }) => on || (tip = MIDDLE));
  for (const source of [tool, brush]) source.subscribe(draw);
  return canvas;
}
