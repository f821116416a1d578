// The player, the queue and the gallery. All of it is drawn from the server's state, so a reload loses nothing.

import { button, dotted, duration, el, fill, note, whenChanged } from "./dom.js";
import { acceptDrops, picker } from "./files.js";
import { livePreview, progressText } from "./live.js";
import { call, poll, showOlder, state, upload } from "./server.js";

const file = (job, take, variant) => `v1/videos/${job.id}/content?variant=${variant}&take=${take}`;
const shape = (job) => dotted(`${job.width}×${job.height}`, `${job.seconds.toFixed(2)} s`, job.preset, `${job.steps} steps`);

// Newest first: each finished take, and each job that failed or was cancelled.
const entries = ({ queue, ended }) =>
  [...queue.toReversed(), ...ended].flatMap((job) => [
    ...(job.state === "failed" || (job.state === "cancelled" && !job.done.length) ? [{ job, take: null, key: job.id }] : []),
    ...job.done.map((_, take) => ({ job, take, key: `${job.id}/${take}` })).reverse(),
  ]);

export function mount({ element, props, trigger }) {
  const [stage, details, problem, queue, gallery] = ["stage", "details", "problem", "queue", "gallery"].map((name) => el("div", { class: `h3-${name}` }));
  const bar = el("progress", { max: 1, "aria-label": "Progress" });
  const status = el("span", { class: "h3-status" });
  let pinned = null; // the key of the entry that the user chose; without one the screen follows the queue
  let preview = null;
  let watched = false; // a clip starts by itself only once the user has asked for something

  async function attempt(action) {
    fill(problem);
    await action().catch((error) => fill(problem, note("error", error.message)));
    poll();
  }

  function show(key) {
    pinned = key;
    watched = true;
    draw(state.value);
    stage.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  function toForm(event, data) {
    trigger(event, data);
    document.querySelector("#mode").scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  const cancel = (job) => attempt(() => call(`v1/videos/${job.id}/cancel`, { method: "POST" }));
  const remove = (job) =>
    (!job.done.length || confirm(job.done.length > 1 ? `Delete all ${job.done.length} takes of this job?` : "Delete this clip?")) &&
    attempt(() => call(`v1/videos/${job.id}`, { method: "DELETE" }));
  const reuseFile = ([mp4]) => attempt(async () => toForm("select", { upload: (await upload(mp4, props.max_bytes)).id }));

  function drawRunning(job) {
    preview = livePreview(job);
    fill(stage, el("p", {}, "The preview appears with the first step."), preview.canvas, el("span", {}, "Live preview: a rough guess at the clip"));
    fill(details, el("p", { class: "h3-title" }, job.title), el("small", {}, dotted(shape(job), `seed ${job.seed}`)));
  }

  function drawEntry({ job, take }) {
    const made = job.done[take];
    fill(stage, made
      ? el("video", { src: file(job, take, "video"), poster: file(job, take, "thumbnail"), controls: true, playsinline: true, autoplay: watched })
      : el("p", { class: job.state, role: "alert" }, job.error ?? "This job was cancelled."));
    fill(details,
      el("p", { class: "h3-title" }, job.title),
      el("small", {}, dotted(shape(job), `seed ${made?.seed ?? job.seed}`, made && `made in ${duration(made.seconds)}`)),
      el("div", { class: "h3-line" },
        made && el("a", { class: "h3-button", href: file(job, take, "video"), download: `h3-${made.seed}.mp4` }, "Download"),
        button("Reuse settings", () => toForm("select", { id: job.id, take: take ?? 0 })),
        made && button("Continue from last frame", () => toForm("apply", { id: job.id, take })),
        button("Delete", () => remove(job), { class: "h3-button last" })),
      made?.warnings.map((warning) => note("warning", warning)));
  }

  const drawQueue = whenChanged((jobs) =>
    fill(queue, jobs.length && el("h2", {}, `Queue (${jobs.length})`), el("ol", {}, jobs.map((job) => {
      const running = job.state === "running";
      return el("li", { class: job.state },
        el("button", { type: "button", class: "h3-about", onclick: () => show(null) },
          el("span", { class: "h3-name" }, job.title),
          running ? [bar, status] : el("small", {}, dotted("Waiting", shape(job), `seed ${job.seed}`))),
        button("Cancel", () => cancel(job)));
    }))));

  const tile = ({ job, take, key }) =>
    el("button", { type: "button", class: `h3-tile ${take === null ? job.state : "clip"}`, title: job.title, "data-key": key, onclick: () => show(key) },
      take === null ? el("i", {}, job.state === "failed" ? "Failed" : "Cancelled") : el("img", { src: file(job, take, "thumbnail"), alt: "", loading: "lazy" }),
      el("small", {}, job.title));

  const drawGallery = whenChanged((keys, more) =>
    fill(gallery,
      el("div", { class: "h3-line" }, el("h2", {}, "Gallery"),
        picker("Settings from an MP4…", { accept: "video/mp4", "aria-label": "Settings from an MP4" }, reuseFile, "h3-button last")),
      el("div", { class: "h3-tiles" }, entries(state.value).map(tile)),
      more && button("Show older", showOlder)));

  let shown;
  function draw(now) {
    const all = entries(now);
    const running = now.queue.find((job) => job.state === "running");
    const live = now.live?.id === running?.id ? now.live : null;
    const chosen = all.find(({ key }) => key === pinned) ?? (running ? null : all[0]);
    const key = chosen?.key ?? (running ? `${running.id} take ${running.done.length}` : "nothing");
    if (key !== shown) {
      shown = key;
      preview = null;
      if (chosen) drawEntry(chosen);
      else if (running) drawRunning(running);
      else fill(stage, el("p", {}, "Your clips play here. Drop an MP4 made by h3 to take over its settings.")), fill(details);
    }
    if (live) preview?.update(live.previews);
    if (running) {
      status.textContent = progressText(running, live);
      bar.value = live?.share ?? 0;
    }
    document.title = running && live ? `${Math.round(100 * live.share)}% · h3 studio` : "h3 studio";
    drawQueue(now.queue);
    drawGallery(all.map((entry) => entry.key), now.more);
    for (const node of gallery.querySelectorAll(".h3-tile")) node.ariaPressed = node.dataset.key === key;
  }

  acceptDrops(fill(element, stage, details, problem, queue, gallery), reuseFile);
  addEventListener("h3-submitted", () => poll().then(() => show(null)));
  state.subscribe(draw);
  poll();
}
