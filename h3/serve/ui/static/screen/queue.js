// The jobs that wait or run. One that is cancelled keeps its row for a while, with Undo, so no other moves under the pointer.

import { button, el, keyed } from "../dom.js";
import { send, state } from "../server.js";
import { KINDS, aboutJob, count, dotted } from "../words.js";
import { act } from "./acting.js";
import { progressText } from "./live.js";
import { suggest, watch } from "./watching.js";

const UNDO_MS = 10_000;

export function queue() {
  const [heading, rows] = [el("h2"), el("ol", { class: "h3-stack" })];
  const cancelled = new Map(); // by id: the job, and the timer that ends its Undo

  function forget(id) {
    clearTimeout(cancelled.get(id)?.timer);
    cancelled.delete(id);
  }

  const cancel = (job) => act(async () => {
    await send(`v1/videos/${job.id}/cancel`);
    forget(job.id);
    cancelled.set(job.id, { job, timer: setTimeout(() => (forget(job.id), draw()), UNDO_MS) });
  });
  const undo = (job) => act(() => send(`v1/videos/${job.id}/requeue`));

  function row(job) {
    const [bar, status] = [el("progress", { max: 1, "aria-label": "Progress" }), el("small", { class: "h3-status" })];
    const action = button("", () => (job.state === "cancelled" ? undo : cancel)(job));
    const node = el("li", {}, button([el("span", { class: "h3-name" }, dotted(KINDS[job.kind], job.title)), bar, status], () => watch(job.id, job.unmade[0]), { class: "h3-about" }), action);
    function update(now) {
      job = now;
      const { offline, live } = state.value;
      const mine = live?.id === job.id ? live : null;
      node.className = job.state;
      action.textContent = job.state === "cancelled" ? "Undo" : "Cancel";
      Object.assign(bar, { hidden: job.state !== "running" || offline, value: mine?.share ?? 0 });
      status.textContent = job.state === "cancelled" ? "Cancelled"
        : offline ? "Waiting for the server"
        : job.state === "running" ? progressText(job, mine)
        : dotted("Waiting", job.error ?? dotted(job.takes > 1 && count(job.takes, "take"), aboutJob(job), `seed ${job.seed}`));
    }
    return { node, update };
  }

  const drawRows = keyed(rows, row);
  function draw() {
    const { queue: jobs, live } = state.value;
    const gone = [...cancelled.values()].filter(({ job }) => !jobs.some(({ id }) => id === job.id)).map(({ job }) => ({ ...job, state: "cancelled" }));
    drawRows([...jobs, ...gone].sort((one, other) => one.created - other.created).map((job) => ({ ...job, key: job.id })));
    Object.assign(heading, { textContent: `Queue (${jobs.length})`, hidden: !rows.firstChild });
    document.title = live ? `${Math.round(100 * live.share)}% · h3 studio` : "h3 studio";
    if (live) suggest(live.id, live.take);
  }
  state.subscribe(draw);
  return el("div", { class: "h3-queue h3-stack" }, heading, rows);
}
