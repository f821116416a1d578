// The foot of a sheet: the figures of what it will make, a count of its notes, and the buttons that queue it.

import { channel } from "../channel.js";
import { button, el, fill, whenChanged } from "../dom.js";
import { count, dotted } from "../words.js";

export const figure = (value, caption, title) => el("div", { title }, el("strong", {}, value), el("small", {}, caption));

// `draw(plan)` gives the elements for the review's plan.
export function planOf({ review }, draw) {
  const node = el("div", { class: "h3-stack" });
  const redraw = whenChanged((plan) => fill(node, plan && draw(plan)));
  review.subscribe(({ plan }) => redraw(plan));
  return node;
}

// The notes themselves stand beside their causes, which may be out of sight. This counts them and leads to the worst.
export function tally({ notes, goToNote }) {
  const node = el("div", { class: "h3-notes" });
  const draw = whenChanged((errors, others) => {
    const text = dotted(errors && `${count(errors, "thing")} to fix`, others && count(others, "note"));
    fill(node, text && button(`${text}: show`, () => goToNote(mine()[0]), { class: `h3-note ${errors ? "error" : "warning"}` }));
  });
  const mine = () => notes.value.filter(({ at }) => at !== "send");
  notes.subscribe(() => draw(...["error", "warning"].map((kind) => mine().filter((said) => said.kind === kind).length)));
  return node;
}

// Returns a function that makes the sheet's buttons, of which one works at a time. A button waits for uploads and for a review
// without faults, and then hands the fields to `queue`. A refusal is noted at the place "send".
export function sender({ arriving, attempt, soundFields }) {
  const pressed = channel();
  return (text, queue, more) => {
    const node = button(text, async () => {
      if (pressed.value) return;
      pressed.publish(node);
      await attempt("send", async () => {
        const fields = await soundFields();
        if (fields) await queue(fields);
      });
      pressed.publish(null);
    }, more);
    function draw() {
      node.ariaDisabled = pressed.value ? true : null;
      node.textContent = pressed.value === node && arriving.value.length ? `Waiting for ${arriving.value[0].name}…` : text;
    }
    for (const source of [pressed, arriving]) source.subscribe(draw);
    return node;
  };
}
