// Export: the take in another format. The server makes the file, which may wait for the take in hand, and then it downloads.

import { button, el, fill, note } from "../dom.js";
import { send } from "../server.js";
import { tool, toolSheet } from "./tool.js";

const FORMATS = { mov: "MOV, for editing", wav: "WAV, the sound", gif: "GIF", webp: "WebP", zip: "PNG frames" };
const LOOK_MS = 400;

const pause = () => new Promise((done) => setTimeout(done, LOOK_MS));

export function exporting() {
  const status = el("div", { class: "h3-notes", role: "status" });
  const running = new Map(); // by address: what to say of each export that is being made
  const addressOf = (format) => `v1/videos/${tool.value?.id}/export?format=${format}&take=${tool.value?.take}`;
  const draw = () => fill(status, Object.keys(FORMATS).map(addressOf).filter((address) => running.has(address)).map((address) => note("quiet", running.get(address))));

  async function save(format) {
    const address = addressOf(format);
    if (running.has(address)) return;
    const say = (text) => (running.set(address, `${FORMATS[format]}: ${text}`), draw());
    say("starting");
    await toolSheet.attempt("export", async () => {
      for (let news; (news = await send(address)).status !== "completed"; await pause()) {
        if (news.error) throw new Error(news.error.message);
        say(news.status === "queued" ? "waiting for the workers" : `${news.progress}%`);
      }
      el("a", { href: address, download: true }).click(); // the route names the file
    });
    running.delete(address);
    draw();
  }

  tool.subscribe(draw);
  return el("div", { class: "h3-stack" },
    el("div", { class: "h3-line" }, Object.entries(FORMATS).map(([format, text]) => button(text, () => save(format)))), status, toolSheet.notesAt("export"));
}
