// The take in the player. Only the user changes it; the server's news only say how far that take has come.

import { channel, remembered } from "../channel.js";
import { call, latest, onJobsChanged, poll, send } from "../server.js";

export const watching = remembered(sessionStorage, "h3-watching", { id: null, take: 0 });
// { job, source, tools, take, made, asked }, of which the first three are feed.py's. `job` is null once it is deleted, `made`
// is the finished take if there is one, and `asked` tells a choice of the user's from the page's own at its start.
export const watched = channel();
export const comparing = channel(false); // whether the take stands beside its source
export const cue = channel(); // { id, seconds }: where to play that job from, once it is in the player

let asked = false;

const look = latest(
  async () => {
    const { id, take } = watching.value;
    return id && call(`studio/jobs/${id}?take=${take}`).then((found) => ({ ...found, take, made: found.job?.done.find((made) => made.take === take), asked }), () => null);
  },
  (found) => found && watched.publish(found),
);
watching.subscribe(look);
onJobsChanged(look);

export function phaseOf({ job, take, made }) {
  if (made) return "made";
  if (job?.cancelled_takes.includes(take)) return "cancelled";
  if (!job?.unmade.includes(take)) return "deleted";
  return job.state === "running" && take !== job.unmade[0] ? "queued" : job.state;
}

export function watch(id, take, seconds) {
  asked = true;
  comparing.publish(false);
  cue.publish(seconds === undefined ? null : { id, seconds });
  watching.publish({ id, take });
  document.querySelector(".h3-stage").scrollIntoView({ block: "nearest", behavior: "smooth" });
}

// `path` is a route that queues a job. `queued` gets its answer before the player changes.
export async function queueAndWatch(path, body, queued) {
  const answer = await send(path, body);
  queued?.(answer);
  await poll();
  watch(answer.id, 0);
}

// An empty player takes the first thing that it is offered.
export function suggest(id, take) {
  if (!watching.value.id) watching.publish({ id, take });
}
