// The server's review of a sheet, and the notes that stand beside each field.

import { channel } from "../channel.js";
import { el, fill, note, whenChanged } from "../dom.js";
import { onJobsChanged, send } from "../server.js";

const RANK = { error: 0, warning: 1 };

export function reviewer({ prefix, path, fields, remarks, arrived }) {
  const review = channel(); // the route's answer
  const notes = channel([]); // of { at, kind, text }: the review's and the actions', worst first
  let demanded = []; // the places where something was missing when the sheet was last sent. Until then an empty field is no error

  function gather() {
    const found = review.value?.notes ?? [];
    demanded = demanded.filter((at) => found.some((said) => said.at === at && said.kind === "missing"));
    const shown = found.flatMap((said) => (said.kind !== "missing" ? [said] : demanded.includes(said.at) ? [{ ...said, kind: "error" }] : []));
    notes.publish([...remarks.value, ...shown].sort((one, other) => RANK[one.kind] - RANK[other.kind]));
  }
  review.subscribe(gather);
  remarks.subscribe(gather);

  // From now on, at each change for which `wanted()` holds. Returns the function that asks for a review.
  function startReviewing(wanted = () => true) {
    let busy = false, stale = false;
    async function ask() {
      stale = true;
      if (busy) return;
      busy = true;
      while (stale && wanted()) {
        stale = false;
        const answer = await send(path, fields.value).catch(() => null); // the masthead says that the server is away
        if (answer && !stale) review.publish(answer);
      }
      busy = false;
    }
    fields.subscribe(ask);
    onJobsChanged(ask); // the expected time, for one, comes from the clips made so far
    return ask;
  }

  // The element that shows the notes whose place is `at`. `control` is marked while one of them is an error.
  function notesAt(at, control) {
    const node = el("div", { id: `${prefix}notes-${at}`, class: "h3-notes" });
    control?.setAttribute("aria-describedby", node.id);
    const draw = whenChanged((mine) => {
      fill(node, mine.map(({ kind, text }) => note(kind, text)));
      control?.setAttribute("aria-invalid", mine.some(({ kind }) => kind === "error"));
      if (mine.some(({ kind }) => kind === "error")) unfold(node);
    });
    notes.subscribe((all) => draw(all.filter((said) => said.at === at)));
    return node;
  }

  function goToNote({ at }) {
    const node = document.getElementById(`${prefix}notes-${at}`);
    unfold(node);
    document.querySelector(`[aria-describedby="${node.id}"]`)?.focus({ preventScroll: true });
    node.scrollIntoView({ block: "center" });
  }

  // The fields, once their files are in and the server finds nothing wrong. Otherwise null, and the user is taken to the cause.
  async function soundFields() {
    const whole = await arrived();
    const sent = fields.value;
    const answer = await send(path, sent);
    const faults = answer.notes.filter(({ kind }) => kind !== "warning");
    if (whole && !faults.length) return sent;
    demanded = faults.map(({ at }) => at);
    if (sent === fields.value) review.publish(answer);
    if (notes.value[0]?.kind === "error") goToNote(notes.value[0]);
    return null;
  }

  return { review, notes, startReviewing, notesAt, goToNote, soundFields };
}

const unfold = (node) => node.closest("details")?.setAttribute("open", "");
