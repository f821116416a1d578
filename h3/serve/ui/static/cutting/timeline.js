// The take's time line: its thumbnails, its waveform, the playhead, and the span to make again. A click goes to that time, and
// a drag selects.

import { el, fill, whenChanged } from "../dom.js";
import { FPS, onDrag, read, ruler, typed } from "../ruler.js";
import { playing } from "../screen/stage.js";
import { watched } from "../screen/watching.js";
import { call, fileOf } from "../server.js";
import { change, sameTake, tool, toolSheet } from "./tool.js";

const SLIP = 6; // pixels that a click may move

function waveform(peaks) {
  const canvas = el("canvas", { width: peaks.length, height: 40, role: "img", "aria-label": "Waveform" });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#38bdf8" });
  const loudest = Math.max(0.1, ...peaks); // a quiet clip is drawn larger, but silence stays flat
  peaks.forEach((peak, x) => pen.fillRect(x, 19.5 - (19 * peak) / loudest, 1, 1 + (38 * peak) / loudest));
  return canvas;
}

// The strip has `count` thumbnails in a row. As many are shown as fit without being squeezed.
function film(strip, count) {
  const canvas = el("canvas", { role: "img", "aria-label": "Thumbnails" });
  new ResizeObserver(() => {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (!height) return;
    Object.assign(canvas, { width, height });
    const own = strip.width / count, shown = (own * height) / strip.height;
    for (let x = 0; x < width; x += shown) {
      const number = Math.min(count - 1, Math.floor(((x + shown / 2) / width) * count));
      canvas.getContext("2d").drawImage(strip, number * own, 0, own, strip.height, x, 0, shown - 1, height);
    }
  }).observe(canvas);
  return canvas;
}

async function overview(id, take) {
  const strip = el("img", { src: fileOf(id, take, "spritesheet") });
  const [facts] = await Promise.all([call(`v1/videos/${id}/timeline?take=${take}`), strip.decode()]);
  return [film(strip, facts.thumbnails), waveform(facts.waveform)];
}

// What the open tool will make again, or else what this take's own change made.
function marked() {
  const { plan } = toolSheet.review.value ?? {};
  const { job, made } = watched.value;
  const used = (tool.value.tool === "edit" ? plan?.used : made?.used) ?? {};
  return used.at === undefined ? used : { picture: [used.at, job.seconds], sound: [used.at, job.seconds] };
}

export function timeline() {
  const [tracks, cuts, span] = ["h3-tracks", "h3-cuts", "h3-span"].map((name) => el("div", { class: name }));
  const bands = Object.fromEntries(["picture", "sound"].map((name) => [name, el("div", { class: `h3-band ${name}` })]));
  const line = ruler(tracks, cuts, span, ...Object.values(bands));
  const cover = (node, [start, end]) => Object.assign(node.style, { left: line.share(start), right: `calc(100% - ${line.share(end)})` });
  function seek(time) {
    if (tool.value.tool === "edit") playing.value.pause(); // so that the frame at the span's end stays in sight
    playing.value.currentTime = time;
  }
  const ends = () => [read(tool.value.start), read(tool.value.end)];

  const playhead = line.handle("Playhead", "playhead", (time) => (seek(time), playhead.place(time)));
  const moves = (name, limit) => (time) => {
    change({ [name]: typed(limit(time)) });
    seek(limit(time));
  };
  const handles = [
    line.handle("Start of the span", "start", moves("start", (time) => Math.max(0, Math.min(time, (ends()[1] || Infinity) - 1 / FPS)))),
    line.handle("End of the span", "end", moves("end", (time) => Math.max(time, (ends()[0] || 0) + 1 / FPS))),
  ];
  line.node.append(playhead.node, ...handles.map(({ node }) => node));

  let pressed; // where, in pixels
  onDrag(line.node, ({ clientX }) => {
    const [start, end] = [pressed, clientX].sort((one, other) => one - other).map(line.timeAt);
    if (Math.abs(clientX - pressed) > SLIP && end > start) change({ tool: "edit", start: typed(start), end: typed(end) });
    seek(line.timeAt(clientX));
  }, { start: ({ clientX }) => seek(line.timeAt((pressed = clientX))) });

  playing.subscribe((video) => {
    const follow = () => video === playing.value && (playhead.place(video.currentTime), video.paused || requestAnimationFrame(follow));
    playhead.place(0);
    video?.addEventListener("play", follow);
    video?.addEventListener("seeking", () => playhead.place(video.currentTime));
  });

  const load = whenChanged(async (id, take) => {
    const { job } = watched.value;
    fill(tracks);
    line.setLength(job.seconds);
    playhead.place(0);
    fill(cuts, job.used?.shots?.slice(1).map(({ start }) => el("i", { style: `left: ${line.share(start)}` })));
    const drawn = await overview(id, take).catch(() => []); // the line works without them
    if (sameTake(tool.value, { id, take })) fill(tracks, drawn);
  });
  function draw() {
    if ((line.node.hidden = !tool.value)) return;
    load(tool.value.id, tool.value.take);
    span.hidden = tool.value.tool !== "edit";
    line.node.classList.toggle("selecting", !span.hidden);
    if (!ends().some(Number.isNaN)) cover(span, ends());
    handles.forEach(({ node, place }, number) => ((node.hidden = span.hidden), place(ends()[number])));
    for (const [name, band] of Object.entries(bands)) if (!(band.hidden = !marked()[name])) cover(band, marked()[name]);
  }
  draw();
  for (const source of [tool, toolSheet.review]) source.subscribe(draw);
  return Object.assign(line.node, { id: "timeline" });
}
