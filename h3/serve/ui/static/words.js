// Numbers as the page writes them, each kind in one way.

export const count = (number, thing) => `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;

// Of a clip or a file.
export const length = (seconds) => `${seconds.toFixed(2)} s`;

// Of a wait.
export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const size = (bytes) => (bytes < 2 ** 30 ? `${Math.ceil(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "long" });
const HOUR = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });

// `time` is in seconds since 1970, and is shown in the browser's time zone.
export function day(time) {
  const [text, yesterday] = [DAY.format(time * 1000), new Date()];
  yesterday.setDate(yesterday.getDate() - 1);
  return { [DAY.format()]: "Today", [DAY.format(yesterday)]: "Yesterday" }[text] ?? text;
}

export const moment = (time) => `${day(time)}, ${HOUR.format(time * 1000)}`;

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export const aboutJob = (job) => dotted(`${job.width}×${job.height}`, length(job.seconds), job.preset, count(job.steps, "step"), job.sampler);

// Of jobs. A plain clip needs no word.
export const KINDS = { draft: "Draft", edit: "Retake", extend: "Extension", upscale: "Upscale", story: "Film" };

// What a change or a film will use, or did. docs/api-editing.md explains `used`.
export function aboutChange({ kind, width, height, seconds }, used) {
  const span = (name) => (used[name] ? `${name} ${used[name][0].toFixed(2)}–${length(used[name][1])}` : `${name} kept`);
  const noise = () => `${count(used.steps, "step")} from sigma ${(used.picture === null ? used.audio_sigma : used.sigma).toFixed(2)}`;
  return {
    edit: () => dotted(span("picture").replace("p", "P"), span("sound"), noise()),
    extend: () => `${length(used.seconds)} added at ${length(used.at)}, to make ${length(seconds)}`,
    upscale: () => dotted(`${width}×${height}`, noise()),
    story: () => dotted(count(used.shots.length, "shot"), length(seconds)),
  }[kind]();
}
