// The page. Its parts share a few values and nothing else: `draft` (the form), `board` (the storyboard), `state` (the server),
// `watching` (the player) and `tool` (what is being done to the take in it).

import { storyboard } from "./board/board.js";
import { el, fill } from "./dom.js";
import { form } from "./form/form.js";
import { masthead } from "./masthead.js";
import { gallery } from "./screen/gallery.js";
import { screen } from "./screen/screen.js";
import { poll } from "./server.js";
import { view } from "./view.js";

// `offer` is what this server lets the user choose from: see offer.py.
export function mount(element, offer) {
  const sheets = [form(offer), storyboard(offer)];
  view.subscribe(({ name }) => sheets.forEach((sheet) => (sheet.hidden = sheet.id !== name)));
  fill(element, el("div", { id: "studio" }, masthead(offer), sheets, screen(offer), gallery(offer)));
  poll();
}
