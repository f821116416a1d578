// The page. Its parts share three values and nothing else: `draft` (the form), `state` (the server) and `watching` (the player).

import { el, fill } from "./dom.js";
import { form } from "./form/form.js";
import { masthead } from "./masthead.js";
import { gallery } from "./screen/gallery.js";
import { screen } from "./screen/screen.js";
import { poll } from "./server.js";

// `offer` is what this server lets the user choose from: see offer.py.
export function mount(element, offer) {
  fill(element, el("div", { id: "studio" }, masthead(offer), form(offer), screen(offer), gallery(offer)));
  poll();
}
