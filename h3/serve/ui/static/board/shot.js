// One shot of the storyboard: its prompt, its length, how it follows the one before, its files and its takes.

import { button, el, fill, keepingFocus, keyed, options, show, textBox, whenChanged } from "../dom.js";
import { labelsOf } from "../form/labels.js";
import { acceptDrops, picker, withFile } from "../pickers.js";
import { read } from "../ruler.js";
import { queueAndWatch, watch } from "../screen/watching.js";
import { fileLines, guides } from "../sheet/timed.js";
import { length } from "../words.js";
import { board, boardSheet, change, changeShot, chooseTake, filmStates, keepFilm, labelled, made, replace, sameShot, shotOf } from "./state.js";

const { addFiles, notesAt, review, uploadsAt } = boardSheet;

const JOINS = { cut: "A cut", continue: "Continues" };

const numberOf = (key) => board.value.shots.findIndex((shot) => shot.key === key);

// With `again`, the shot of that key gets a new seed.
export async function makeFilm(before, again) {
  const seed = String(crypto.getRandomValues(new Uint32Array(1))[0]);
  const sent = { ...before, shots: before.shots.map((shot) => (shot.key === again ? { ...shot, seed } : shot)) };
  await queueAndWatch("studio/board/make", sent, (film) => keepFilm(film, sent, before));
}

// The film's references, or with `key` those of that shot.
export function references(limit, key) {
  const at = key ? `${key}-references` : "references";
  const files = () => (key ? shotOf(key) : board.value)?.references ?? [];
  const set = (references) => (key ? changeShot(key, { references }) : change({ references }));
  const labels = (file) => labelsOf(labelled(board.value, shotOf(key)))?.filter((entry) => entry.key === file.key).map(({ label }) => label).join(" ");
  const lines = fileLines(boardSheet, { files, set, labels });
  const take = (chosen) => addFiles(at, chosen, limit, (file) => set(withFile(files(), file)));
  const title = key ? "References for this shot" : "References for every shot";
  const node = el("div", { class: "h3-stack" },
    el("div", { class: "h3-line" }, title, picker("Add…", { multiple: true, "aria-label": title }, take, "h3-button last")), lines.node, uploadsAt(at), notesAt(at));
  return { node: acceptDrops(node, take), update: () => keepingFocus(node, lines.update) };
}

// A press chooses the take for the next film, and plays it. One whose films are all gone can still be made again from its seed.
function takeButton(key, number) {
  const take = () => made.value.takes[key][number];
  const film = () => take().films.find(({ id }) => filmStates.value[id] === "completed");
  const node = button("", () => {
    chooseTake(key, take());
    if (film()) watch(film().id, film().take, film().start);
  }, { class: "h3-take", "aria-label": `Take ${number + 1}` });
  const draw = whenChanged((found, coming) =>
    fill(node, found ? el("img", { src: `studio/still/${found.id}?take=${found.take}&at=${(found.start + found.end) / 2}`, alt: "" }) : coming ? "…" : "Not made", el("b", {}, String(number + 1))));
  function update() {
    draw(film(), ["queued", "running", undefined].includes(filmStates.value[take().films[0].id]));
    node.ariaPressed = sameShot(shotOf(key), take().shot);
  }
  return { node, update };
}

export function shotCard({ key }, limit, sends) {
  const inputs = {
    name: textBox({ class: "h3-name", maxlength: 80, "aria-label": "Name", placeholder: "Name" }),
    prompt: el("textarea", { rows: 2, "aria-label": "Shot's prompt", placeholder: "What do we see and hear?" }),
    seconds: textBox({ inputmode: "decimal", "aria-label": "Shot's length" }),
    join: el("select", { "aria-label": "After the shot before" }, options(JOINS)),
    seed: textBox({ class: "h3-name", inputmode: "numeric", placeholder: "drawn with the first take", "aria-label": "Shot's seed" }),
  };
  for (const [name, input] of Object.entries(inputs)) input.addEventListener("input", () => changeShot(key, { [name]: input.value }));

  function move(by) {
    const [{ shots }, from] = [board.value, numberOf(key)];
    if (shots[from + by]) change({ shots: shots.toSpliced(from, 1).toSpliced(from + by, 0, shots[from]) });
  }
  const [up, down] = [["↑", -1, "up"], ["↓", 1, "down"]].map(([arrow, by, way]) => button(arrow, () => move(by), { "aria-label": `Move ${way}` }));
  const remove = button("✕", () => replace({ shots: board.value.shots.toSpliced(numberOf(key), 1) }), { "aria-label": "Remove the shot" });
  const again = sends("New take", (now) => makeFilm(now, key), { class: "h3-button last", title: "Make this shot again, with another seed" });

  const span = () => review.value?.plan?.used.shots[numberOf(key)];
  const seconds = () => (span() ? span().end - span().start : read(shotOf(key).seconds) > 0 ? read(shotOf(key).seconds) : 5);
  const pinned = guides(boardSheet, { at: `${key}-guides`, files: () => shotOf(key)?.guides ?? [], set: (guides) => changeShot(key, { guides }), seconds, limit });
  const cited = references(limit, key);
  const [count, times, takes] = [el("b"), el("small"), el("div", { class: "h3-line" })];
  const choice = el("div", { class: "h3-line h3-choice" }, takes, again);
  const drawTakes = keyed(takes, ({ key: number }) => takeButton(key, number));
  const node = el("li", { class: "h3-shot h3-card", role: "group" },
    el("div", { class: "h3-line" }, count, inputs.name, up, down, remove),
    inputs.prompt, notesAt(`${key}-prompt`, inputs.prompt),
    el("div", { class: "h3-line" }, el("label", { class: "h3-line" }, inputs.seconds, "s"), inputs.join, times), notesAt(`${key}-seconds`, inputs.seconds),
    choice, notesAt(key),
    el("details", {}, el("summary", {}, "Seed, guides and references"),
      el("label", { class: "h3-line" }, "Seed", inputs.seed), notesAt(`${key}-seed`, inputs.seed), pinned.node, cited.node));

  // The arguments are all that the card depends on, so that a key pressed in one of a hundred shots redraws only that one.
  const draw = whenChanged((shot, number, last, span, own) => {
    for (const [name, input] of Object.entries(inputs)) show(input, shot[name]);
    count.textContent = node.ariaLabel = `Shot ${number + 1}`;
    times.textContent = span ? `${span.start.toFixed(2)}–${length(span.end)}` : "";
    inputs.join.hidden = up.ariaDisabled = !number;
    down.ariaDisabled = last;
    choice.hidden = !own.length;
    drawTakes(own.map((_, key) => ({ key })));
    pinned.update();
    cited.update();
  });
  function update(shot) {
    const { references, shots } = board.value;
    draw(shot, numberOf(key), shot === shots.at(-1), span(), made.value.takes[key] ?? [], references, filmStates.value);
  }
  return { node, update };
}
