// Calls to the server, and its news.

import { channel } from "./channel.js";

export class Unreachable extends Error {}

// The reply, if it is a good one.
export async function fetched(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Unreachable("The server cannot be reached.");
  });
  if (reply.status === 401) location.assign("login");
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  throw error ? new Error(error.message) : new Unreachable(`The server answered ${reply.status}.`); // a proxy's reply
}

export const call = async (path, options) => (await fetched(path, options)).json();

export const posting = (body) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const send = (path, body = {}) => call(path, posting(body));

export async function upload(file, limit) {
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit / 2 ** 20} MB.`);
  const body = new FormData();
  body.append("file", file);
  const { id, filename, kind, has_sound } = await call("v1/files", { method: "POST", body });
  return { id, filename, kind, has_sound };
}

export const fileOf = (id, take, variant) => `v1/videos/${id}/content?variant=${variant}&take=${take}`;

// Returns a function that calls `ask`, and hands the answer to `use` unless a later call's answer came first.
export function latest(ask, use) {
  let asked = 0, used = 0;
  return async () => {
    const mine = ++asked;
    const answer = await ask();
    if (mine < used) return;
    used = mine;
    use(answer);
  };
}

export const state = channel(); // the workers, the queue and the running take. Its `revision` changes whenever a job does

let timer;

export const poll = latest(
  () => call(`studio/state?known=${state.value?.revision ?? ""}`).catch(() => ({ offline: true })),
  (news) => {
    const queue = news.queue ?? state.value?.queue ?? [];
    clearTimeout(timer);
    timer = setTimeout(poll, queue.length && !document.hidden ? 400 : 1500);
    state.publish({ ...news, queue });
  },
);

// Calls `listener` with the server's first news, when any job has changed, and when the server is back.
export function onJobsChanged(listener) {
  let seen;
  state.subscribe(({ revision }) => {
    const changed = revision && revision !== seen;
    seen = revision;
    if (changed) listener();
  });
}
