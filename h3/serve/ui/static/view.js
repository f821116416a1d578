// Which sheet has the first column: "form" or "board".

import { remembered } from "./channel.js";

export const view = remembered(sessionStorage, "h3-view", { name: "form" });
