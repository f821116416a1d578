// The take in the player. Only the user changes it; the server's news only say how far that take has come.

import { channel, remembered } from "../channel.js";
import { call, latest, onJobsChanged, poll, send } from "../server.js";

export const watching = remembered(sessionStorage, "h3-watching", { id: null, take: 0 });
// { job, take, made, asked }: `job` is null once it is deleted, `made` is the finished take if there is one, and `asked`
// tells a choice of the user's from the page's own at its start.
export const watched = channel();

let asked = false;

const look = latest(
  async () => {
    const { id, take } = watching.value;
    return id && call(`studio/jobs/${id}`).then(({ job }) => ({ job, take, made: job?.done.find((made) => made.take === take), asked }), () => null);
  },
  (found) => found && watched.publish(found),
);
watching.subscribe(look);
onJobsChanged(look);

export function watch(id, take) {
  asked = true;
  watching.publish({ id, take });
  document.querySelector(".h3-stage").scrollIntoView({ block: "nearest", behavior: "smooth" });
}

// `path` is a route that queues a job. Resolves to its answer.
export async function queueAndWatch(path, body) {
  const answer = await send(path, body);
  await poll();
  watch(answer.id, 0);
  return answer;
}

// An empty player takes the first thing that it is offered.
export function suggest(id, take) {
  if (!watching.value.id) watching.publish({ id, take });
}
