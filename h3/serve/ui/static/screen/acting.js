// Sending a change to a clip or a job. The page then shows it as it would show anyone else's.

import { el, fill, note } from "../dom.js";
import { poll } from "../server.js";
import { remarker } from "../sheet/remarks.js";
import { watching } from "./watching.js";

const { attempt, remarks, withdraw } = remarker();

export const act = (action) => attempt("screen", action).then(poll);

// Why the last action failed, until another clip is chosen.
export function refusals() {
  const node = el("div", { id: "notes-screen", class: "h3-notes" });
  remarks.subscribe((all) => fill(node, all.map(({ kind, text }) => note(kind, text))));
  watching.subscribe(() => withdraw(() => true));
  return node;
}
