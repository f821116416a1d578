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
