// The running take: its progress in words, and the model's present guess at the clip, playing at its true speed.

import { el } from "../dom.js";
import { dotted, duration, size } from "../words.js";

const STAGES = {
  download: (p) => `Downloading the model: ${size(p.done)} of ${size(p.total)}`,
  expand: () => "Expanding the prompt",
  encode: () => "Reading the prompt and the inputs",
  upscale: () => "Enlarging the latents",
  load: (p) => `Loading the model: ${size(p.done)} of ${size(p.total)}`,
  prepare: () => "Preparing",
  denoise: (p) => `Step ${Math.min(p.done + 1, p.total)} of ${p.total}`,
  decode: (p) => (p.done ? `Decoding: frame ${p.done} of ${p.total}` : "Decoding"),
};

export function progressText(job, live) {
  const stage = live?.progress ? STAGES[live.progress.stage](live.progress) : "Starting";
  const left = live?.seconds_left && `${duration(live.seconds_left)} left`; // 0 when nothing is known, or the guess has run out
  const [number, windows] = live?.progress?.window ?? [];
  return dotted(live && job.takes > 1 && `Take ${live.take + 1} of ${job.takes}`, windows > 1 && `Window ${number} of ${windows}`, stage, left);
}

export function livePreview(job) {
  const canvas = el("canvas", { class: "h3-preview", "aria-label": "Live preview", hidden: true });
  let strip, frames, painted, fetched = 0, fetching = false;

  function paint(now) {
    if (!canvas.isConnected) return strip.close();
    const height = strip.height / frames;
    const frame = Math.floor(((now / 1000 / job.seconds) % 1) * frames);
    if (frame !== painted) canvas.getContext("2d").drawImage(strip, 0, -frame * height);
    painted = frame;
    requestAnimationFrame(paint);
  }

  async function update(previews) {
    if (fetching || previews === fetched) return;
    fetching = true;
    try {
      const reply = await fetch(`studio/preview/${job.id}`);
      if (!reply.ok) return;
      const before = strip;
      strip = await createImageBitmap(await reply.blob());
      frames = Number(reply.headers.get("X-Frames"));
      fetched = previews;
      if (before) return before.close();
      Object.assign(canvas, { width: strip.width, height: strip.height / frames, hidden: false });
      requestAnimationFrame(paint);
    } catch {
      // The next poll tries again.
    } finally {
      fetching = false;
    }
  }

  return { canvas, update };
}
