// The storyboard: a film's shots in order, what they share, and the film itself.

import { button, el, fill, keepingFocus, keyed, note, pane, same, whenChanged } from "../dom.js";
import { acceptDrops, picker, withKey } from "../pickers.js";
import { watch } from "../screen/watching.js";
import { fileOf } from "../server.js";
import { loras } from "../sheet/loras.js";
import { figure, planOf, sender, tally } from "../sheet/sending.js";
import { moreSettings, shapeField } from "../sheet/settings.js";
import { soundTrack } from "../sheet/timed.js";
import { view } from "../view.js";
import { count, duration, length } from "../words.js";
import { openStory, saveStory } from "./files.js";
import { makeFilm, references, shotCard } from "./shot.js";
import { board, boardSheet, change, filmStates, history, made, openBoard, replace, travel } from "./state.js";

const { box, list, notesAt, review, row, uploadsAt } = boardSheet;

function fileBar(offer) {
  const ways = { undo: button("Undo", () => travel("undo"), { class: "h3-button last" }), redo: button("Redo", () => travel("redo")) };
  const zip = button("Save with files", () => saveStory("zip"));
  const node = el("div", { class: "h3-line" },
    button("New", () => replace({ ...offer.board, shots: [withKey(offer.shot)] })),
    picker("Open…", { multiple: true, "aria-label": "Open a story" }, (files) => openStory(files, offer.upload_bytes), "h3-button"),
    button("Save", () => saveStory("toml")), zip, Object.values(ways));
  board.subscribe(({ sound, references, shots }) => keepingFocus(node, () => {
    zip.hidden = !sound && !references.length && !shots.some((shot) => shot.guides.length || shot.references.length);
    for (const [way, control] of Object.entries(ways)) control.hidden = !history.value[way].length;
  }));
  return [node, uploadsAt("file"), notesAt("file")];
}

function shots(offer, sends) {
  const cards = el("ol", { class: "h3-stack" });
  function add() {
    change({ shots: [...board.value.shots, withKey({ ...offer.shot, seconds: board.value.shots.at(-1)?.seconds ?? offer.shot.seconds })] });
    cards.lastChild.querySelector("textarea").focus();
  }
  const node = el("div", { class: "h3-stack" }, cards, button("Add a shot", add), notesAt("shots"));
  const draw = keyed(cards, (shot) => shotCard(shot, offer.upload_bytes, sends));
  for (const source of [board, review, made, filmStates]) source.subscribe(() => keepingFocus(node, () => draw(board.value.shots)));
  return node;
}

function shared(offer) {
  const cited = references(offer.upload_bytes);
  const expand = el("input", { type: "checkbox", onchange: () => change({ expand: expand.checked }) });
  board.subscribe((now) => (cited.update(), (expand.checked = now.expand)));
  return [
    el("div", { class: "h3-card" }, shapeField(boardSheet, offer),
      row(["preset", "Preset", list("preset", same(offer.presets))], ["seed", "Seed for new shots", box("seed", { placeholder: "random", inputmode: "numeric" })]),
      el("label", { class: "h3-line h3-check" }, expand, "Expand each shot's prompt")),
    el("details", { class: "h3-card" }, el("summary", {}, "References and sound"), cited.node, soundTrack(boardSheet, offer.upload_bytes)),
    loras(boardSheet),
    moreSettings(boardSheet, offer),
  ];
}

const figures = (plan) =>
  el("div", { class: "h3-figures" },
    figure(`${plan.width}×${plan.height}`, count(plan.used.shots.length, "shot")),
    figure(length(plan.seconds), count(plan.used.windows, "window")),
    figure(plan.expected_seconds == null ? "Not timed yet" : `Up to ${duration(plan.expected_seconds)}`, `${count(plan.steps, "step")} a window`));

function lastFilm() {
  const node = el("div", { id: "film", class: "h3-stack" });
  const draw = whenChanged((id, take, changed) =>
    fill(node, id && el("div", { class: "h3-line" },
      button("Play the film", () => watch(id, take, 0)),
      el("a", { class: "h3-button", href: fileOf(id, take, "video"), download: true }, "Download the film"),
      changed && note("quiet", "The board has changed since."))));
  function redraw() {
    const { film } = made.value;
    const mine = film && filmStates.value[film.id] === "completed" && board.value.shots.some(({ key }) => made.value.takes[key]);
    draw(mine && film.id, film?.take, JSON.stringify(film?.board) !== JSON.stringify(board.value));
  }
  for (const source of [board, made, filmStates]) source.subscribe(redraw);
  return node;
}

export function storyboard(offer) {
  openBoard(offer);
  view.subscribe(boardSheet.startReviewing(() => view.value.name === "board"));
  const sends = sender(boardSheet);
  const node = pane("board", "Storyboard",
    el("div", { class: "h3-fields h3-stack" }, fileBar(offer), shots(offer, sends), shared(offer), notesAt("plan")),
    el("div", { class: "h3-foot h3-stack" },
      tally(boardSheet), notesAt("send"), lastFilm(), planOf(boardSheet, figures),
      el("div", { class: "h3-send" }, sends("Make the film", (now) => makeFilm(now), { class: "h3-button primary" }))));
  return acceptDrops(node, (files) => openStory(files, offer.upload_bytes));
}
