// The stage, which shows the watched take as it waits, is made and plays, alone or beside its source.

import { channel } from "../channel.js";
import { button, el, fill, whenChanged } from "../dom.js";
import { call, fileOf, state } from "../server.js";
import { act } from "./acting.js";
import { livePreview } from "./live.js";
import { comparing, cue, phaseOf, watch, watched } from "./watching.js";

const WORDS = {
  queued: "This clip is waiting in the queue.",
  cancelled: "This job was cancelled.",
  deleted: "This clip was deleted.",
};
const APART = { paused: 0.02, playing: 0.25 }; // seconds by which two videos may differ. Each correction makes a playing one stutter

export const playing = channel(); // the watched take's video element, if it has one

const video = ({ id, take }, more) => el("video", { src: fileOf(id, take, "video"), poster: fileOf(id, take, "thumbnail"), controls: true, playsinline: true, ...more });

// Whatever is done to `one` is done to `other`, which may be shorter or longer. The one that the user starts is the one heard.
function lead(one, other) {
  function align() {
    const apart = Math.abs(Math.min(other.currentTime, one.duration) - Math.min(one.currentTime, other.duration));
    if (apart > APART[one.paused || other.paused ? "paused" : "playing"]) other.currentTime = one.currentTime;
  }
  one.addEventListener("timeupdate", () => other.muted && !other.paused && align());
  one.addEventListener("seeking", align);
  one.addEventListener("pause", () => one.ended || other.pause());
  one.addEventListener("play", () => {
    if (!other.paused) return;
    [one.muted, other.muted] = [false, true];
    align();
    if (!(one.currentTime >= other.duration)) other.play().catch(() => {}); // it is refused only if it is paused again first
  });
}

// Keeping one marks it as a favourite and goes on with it. The other stays in the gallery.
const keep = ({ id, take }) => act(async () => {
  await call(`v1/videos/${id}/favourite?take=${take}`, { method: "PUT" });
  watch(id, take);
});

function pair(source, result) {
  const sides = Object.entries({ source, result }).map(([name, clip]) => ({ name, clip, node: video(clip, { "aria-label": `The ${name}`, autoplay: clip === result }) }));
  lead(sides[0].node, sides[1].node);
  lead(sides[1].node, sides[0].node);
  return el("div", { class: "h3-pair" }, sides.map(({ name, clip, node }) => el("div", {}, node, button(`Keep the ${name}`, () => keep(clip)))));
}

// `overlay` lies over a take that plays alone.
export function stage(overlay) {
  const node = el("div", { class: "h3-stage" }, el("p", {}, "Your clips play here. Drop an MP4 made by h3 to take over its settings."));
  let preview;
  const draw = whenChanged((id, take, phase, source) => {
    const { job, asked } = watched.value;
    preview = phase === "running" ? livePreview(job) : null;
    if (preview) fill(node, el("p", {}, "The preview appears with the first step."), preview.canvas, el("span", {}, "Live preview: a rough guess at the clip"));
    else if (phase === "made") fill(node, source ? pair(source, { id, take }) : [video({ id, take }, { autoplay: asked }), overlay]);
    else fill(node, el("p", { class: phase, role: "status" }, WORDS[phase] ?? job.error));
    playing.publish([...node.querySelectorAll("video")].at(-1) ?? null);
  });
  function redraw() {
    const now = watched.value;
    if (!now) return;
    draw(now.job?.id, now.take, phaseOf(now), (comparing.value && now.source) || null);
    if (!playing.value || cue.value?.id !== now.job.id) return;
    playing.value.currentTime = cue.value.seconds;
    playing.value.play().catch(() => {}); // a browser may wait for a press on the video itself
    cue.publish(null);
  }
  for (const source of [watched, comparing]) source.subscribe(redraw);
  state.subscribe(({ live }) => live && live.id === watched.value?.job?.id && preview?.update(live.previews));
  return node;
}
