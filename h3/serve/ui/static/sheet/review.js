// The server's review of the form, and the notes that stand beside each field.

import { channel } from "../channel.js";
import { el, fill, note, whenChanged } from "../dom.js";
import { remarks } from "../remarks.js";
import { onJobsChanged, send } from "../server.js";
import { arrived } from "./arrivals.js";
import { draft } from "./draft.js";

export const review = channel(); // see review.py
export const notes = channel([]); // of { at, kind, text }: the review's and the actions', worst first

const RANK = { error: 0, warning: 1 };
let demanded = []; // the places where something was missing at the last Generate. Until then an empty field is no error

function gather() {
  const found = review.value?.notes ?? [];
  demanded = demanded.filter((at) => found.some((said) => said.at === at && said.kind === "missing"));
  const shown = found.flatMap((said) => (said.kind !== "missing" ? [said] : demanded.includes(said.at) ? [{ ...said, kind: "error" }] : []));
  notes.publish([...remarks.value, ...shown].sort((one, other) => RANK[one.kind] - RANK[other.kind]));
}

export function startReviewing() {
  let busy = false, stale = false;
  async function ask() {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale) {
      stale = false;
      const answer = await send("studio/review", draft.value).catch(() => null); // the masthead says that the server is away
      if (answer && !stale) review.publish(answer);
    }
    busy = false;
  }
  draft.subscribe(ask);
  onJobsChanged(ask); // the expected time comes from the clips made so far
  review.subscribe(gather);
  remarks.subscribe(gather);
}

// The element that shows the notes whose place is `at`. `control` is marked while one of them is an error.
export function notesAt(at, control) {
  const node = el("div", { id: `notes-${at}`, class: "h3-notes" });
  control?.setAttribute("aria-describedby", node.id);
  const draw = whenChanged((mine) => {
    fill(node, mine.map(({ kind, text }) => note(kind, text)));
    control?.setAttribute("aria-invalid", mine.some(({ kind }) => kind === "error"));
  });
  notes.subscribe((all) => draw(all.filter((said) => said.at === at)));
  return node;
}

export function goToNote({ at }) {
  const node = document.getElementById(`notes-${at}`);
  node.closest("details")?.setAttribute("open", "");
  document.querySelector(`[aria-describedby="${node.id}"]`)?.focus({ preventScroll: true });
  node.scrollIntoView({ block: "center" });
}

// The form, once its files are in and the server finds nothing wrong. Otherwise null, and the user is taken to the cause.
export async function soundForm() {
  const whole = await arrived();
  const form = draft.value;
  const answer = await send("studio/review", form);
  const faults = answer.notes.filter(({ kind }) => kind !== "warning");
  if (whole && !faults.length) return form;
  demanded = faults.map(({ at }) => at);
  if (form === draft.value) review.publish(answer);
  if (notes.value[0]?.kind === "error") goToNote(notes.value[0]);
  return null;
}
