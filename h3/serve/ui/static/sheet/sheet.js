// A sheet is a set of fields that the server reviews and a button sends. The page has three: the form, the tools under the
// player, and the storyboard. Each has its own notes and uploads, and none waits for another's.

import { arrivals } from "./arrivals.js";
import { controls } from "./controls.js";
import { remarker } from "./remarks.js";
import { reviewer } from "./review.js";

// `fields` is a channel, which may be empty, and `change(part)` is how controls alter it. `path` is the route that reviews it. `prefix` starts
// the ids of the sheet's elements.
export function sheet({ prefix, path, fields, change }) {
  const made = { prefix, path, fields, change, ...remarker() };
  for (const part of [arrivals, reviewer, controls]) Object.assign(made, part(made));
  return made;
}
