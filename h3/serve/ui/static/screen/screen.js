// The middle of the page: the player, its time line and tools, and the queue. A reload loses none of it.

import { region } from "../cutting/region.js";
import { timeline } from "../cutting/timeline.js";
import { tools } from "../cutting/tools.js";
import { pane } from "../dom.js";
import { reuseMp4 } from "../form/reuse.js";
import { acceptDrops } from "../pickers.js";
import { refusals } from "./acting.js";
import { details } from "./player.js";
import { queue } from "./queue.js";
import { stage } from "./stage.js";

export const screen = (offer) =>
  acceptDrops(pane("screen", "Player", stage(region()), timeline(), tools(offer), details(), refusals(), queue()), ([mp4]) => reuseMp4(mp4, offer.upload_bytes));
