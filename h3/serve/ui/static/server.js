// Calls to the server, and the news that the page's parts share.

export async function call(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (reply.status === 401) location.assign("login");
  const body = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(body.error?.message ?? `The server answered ${reply.status}.`);
  return body;
}

export async function upload(file, limit) {
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit / 2 ** 20} MB.`);
  const body = new FormData();
  body.append("file", file);
  return call("v1/files", { method: "POST", body });
}

// The latest value of something. A part that loads late still gets it.
function channel() {
  const listeners = [];
  return {
    value: null,
    publish(value) {
      this.value = value;
      for (const listener of listeners) listener(value);
    },
    subscribe(listener) {
      listeners.push(listener);
      if (this.value) listener(this.value);
    },
  };
}

export const plan = channel(); // the server's review of the form
export const state = channel(); // workers, queue and gallery

const PAGE = 24;
let limit = PAGE;
let timer;
let asked = 0;

export async function poll() {
  clearTimeout(timer);
  const mine = ++asked;
  const { live, offline, ...kept } = state.value ?? { queue: [], ended: [], revision: "" };
  const news = await call(`studio/state?limit=${limit}&known=${kept.revision}`).catch(() => ({ offline: true }));
  if (mine !== asked) return;
  timer = setTimeout(poll, (news.queue ?? kept.queue).length && !document.hidden ? 400 : 1500);
  state.publish({ ...kept, ...news });
}

export function showOlder() {
  limit += PAGE;
  poll();
}
