// The middle of the page: the player and the queue. All of it is drawn from the server's state, so a reload loses nothing.

import { pane } from "../dom.js";
import { reuseMp4 } from "../form/reuse.js";
import { acceptDrops } from "../pickers.js";
import { refusals } from "./acting.js";
import { details, stage } from "./player.js";
import { queue } from "./queue.js";

export const screen = (offer) =>
  acceptDrops(pane("screen", "Player", stage(), details(), refusals(), queue()), ([mp4]) => reuseMp4(mp4, offer.upload_bytes));
