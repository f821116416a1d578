// The stage, which shows the watched take as it waits, is made and plays, and what can be done with it.

import { button, el, fill, note, whenChanged } from "../dom.js";
import { continueClip, reuseClip } from "../form/reuse.js";
import { call, fileOf, send, state } from "../server.js";
import { aboutJob, dotted, duration, moment } from "../words.js";
import { act } from "./acting.js";
import { livePreview } from "./live.js";
import { watched } from "./watching.js";

const WORDS = {
  queued: "This clip is waiting in the queue.",
  cancelled: "This job was cancelled.",
  deleted: "This clip was deleted.",
};

function phaseOf({ job, take, made }) {
  if (made) return "made";
  if (job?.cancelled_takes.includes(take)) return "cancelled";
  if (!job?.unmade.includes(take)) return "deleted";
  return job.state === "running" && take !== job.unmade[0] ? "queued" : job.state;
}

export function stage() {
  const node = el("div", { class: "h3-stage" }, el("p", {}, "Your clips play here. Drop an MP4 made by h3 to take over its settings."));
  let preview;
  const draw = whenChanged((id, take, phase) => {
    const { job, asked } = watched.value;
    preview = phase === "running" ? livePreview(job) : null;
    if (preview) fill(node, el("p", {}, "The preview appears with the first step."), preview.canvas, el("span", {}, "Live preview: a rough guess at the clip"));
    else if (phase === "made") fill(node, el("video", { src: fileOf(id, take, "video"), poster: fileOf(id, take, "thumbnail"), controls: true, playsinline: true, autoplay: asked }));
    else fill(node, el("p", { class: phase, role: "status" }, WORDS[phase] ?? job.error));
  });
  watched.subscribe((now) => draw(now.job?.id, now.take, phaseOf(now)));
  state.subscribe(({ live }) => live && live.id === watched.value?.job?.id && preview?.update(live.previews));
  return node;
}

const clipActions = ({ id }, { take, favourite }) => [
  el("a", { class: "h3-button", href: fileOf(id, take, "video"), download: true }, "Download"), // the route names the file
  button("Reuse settings", () => reuseClip(id, take)),
  button("Continue from last frame", () => continueClip(id, take)),
  button(favourite ? "★" : "☆", () => act(() => call(`v1/videos/${id}/favourite?take=${take}`, { method: favourite ? "DELETE" : "PUT" })),
    { class: "h3-button star last", "aria-label": "Favourite", "aria-pressed": String(favourite) }),
  button("Delete", () => confirm("Delete this clip?") && act(() => remove(id, [take]))),
];

// Delete takes away only the takes that were never made.
const stoppedActions = (job) => [
  button("Try again", () => act(() => send(`v1/videos/${job.id}/requeue`))),
  button("Delete", () => act(() => remove(job.id, [...job.unmade, ...job.cancelled_takes])), { class: "h3-button last" }),
];

async function remove(id, takes) {
  for (const take of takes) await call(`v1/videos/${id}?take=${take}`, { method: "DELETE" });
}

export function details() {
  const node = el("div", { class: "h3-details h3-stack" });
  const draw = whenChanged((now) => {
    const { job, take, made } = now;
    if (phaseOf(now) === "deleted") return fill(node);
    fill(node,
      el("p", { class: "h3-title" }, job.title),
      el("small", {}, dotted(aboutJob(job), job.takes > 1 && `take ${take + 1} of ${job.takes}`, `seed ${BigInt(job.seed) + BigInt(take)}`,
        moment(job.created), made && `made in ${duration(made.seconds)}`)),
      el("div", { class: "h3-line" },
        made ? clipActions(job, made) : button("Reuse settings", () => reuseClip(job.id, take)),
        !made && ["failed", "cancelled"].includes(job.state) && stoppedActions(job)),
      made?.warnings.map((warning) => note("warning", warning)));
  });
  watched.subscribe(draw);
  return node;
}
