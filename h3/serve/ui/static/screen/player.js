// What the watched take is, what it was made from, and what can be done with it as a whole.

import { openFilm } from "../board/files.js";
import { button, el, fill, note, whenChanged } from "../dom.js";
import { continueClip, reuseClip } from "../form/reuse.js";
import { call, fileOf, send } from "../server.js";
import { KINDS, aboutChange, aboutJob, dotted, duration, moment } from "../words.js";
import { act } from "./acting.js";
import { comparing, phaseOf, watch, watched } from "./watching.js";

const thumbnail = (id, take) => el("img", { src: fileOf(id, take, "thumbnail"), alt: "" });

const reuse = ({ id, kind }, take) => (kind === "story" ? button("Open in the storyboard", () => openFilm(id, take)) : button("Reuse settings", () => reuseClip(id, take)));

function origin({ job, made, source }, compared) {
  const used = made && Object.keys(made.used).length ? { ...job.used, ...made.used } : job.used;
  const gone = job.derived && !source && "Its source has been deleted";
  return el("div", { class: "h3-origin h3-line" },
    source && button(thumbnail(source.id, source.take), () => watch(source.id, source.take), { class: "h3-take", "aria-label": "Go to the source", title: "Go to the source" }),
    el("div", { class: "h3-about" }, el("b", {}, dotted(KINDS[job.kind], source && `made from seed ${source.seed}`, gone)), el("small", {}, aboutChange(job, used))),
    made && source && button("Compare", () => comparing.publish(!compared), { "aria-pressed": String(compared) }));
}

const drafts = ({ job, take }) =>
  el("div", { class: "h3-drafts" }, job.done.map(({ take: other }) =>
    button([thumbnail(job.id, other), el("b", {}, String(other + 1))], () => watch(job.id, other), { class: "h3-take", "aria-label": `Draft ${other + 1}`, "aria-pressed": String(other === take) })));

const clipActions = ({ id, kind }, { take, favourite }) => [
  el("a", { class: "h3-button", href: fileOf(id, take, "video"), download: true }, "Download"), // the route names the file
  reuse({ id, kind }, take),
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
  const draw = whenChanged((now, compared) => {
    const { job, take, made } = now;
    if (phaseOf(now) === "deleted") return fill(node);
    fill(node,
      job.kind === "draft" ? drafts(now) : job.kind !== "generate" && origin(now, compared),
      el("p", { class: "h3-title" }, job.title),
      el("small", {}, dotted(aboutJob(job), job.takes > 1 && `take ${take + 1} of ${job.takes}`, `seed ${BigInt(job.seed) + BigInt(take)}`,
        moment(job.created), made && `made in ${duration(made.seconds)}`)),
      el("div", { class: "h3-line" },
        made ? clipActions(job, made) : reuse(job, take),
        !made && ["failed", "cancelled"].includes(job.state) && stoppedActions(job)),
      made?.warnings.map((warning) => note("warning", warning)));
  });
  for (const source of [watched, comparing]) source.subscribe(() => watched.value && draw(watched.value, comparing.value));
  return node;
}
