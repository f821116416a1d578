// The storyboard's state, which the browser keeps: its fields, each shot's takes, and the way back from what replaces text.

import { channel, remembered } from "../channel.js";
import { relabel } from "../form/labels.js";
import { withKey } from "../pickers.js";
import { latest, onJobsChanged, send } from "../server.js";
import { sheet } from "../sheet/sheet.js";

const MOST_UNDONE = 10;
const MOST_FILMS = 3; // of one take, in case the newest is cancelled or deleted

export const board = channel(); // the fields of board.py's Board
export const history = remembered(localStorage, "h3-board-history", { undo: [], redo: [] });
// `takes` has a list of { shot, films } for each shot's key: the shot as it was, and where it lies in films, newest first.
// `film` is the latest film, with the `board` that made it.
export const made = remembered(localStorage, "h3-board-takes", { takes: {}, film: null });
export const filmStates = channel({}); // by id

export const boardSheet = sheet({ prefix: "board-", path: "studio/board/review", fields: board, change });

export function openBoard(offer) {
  const kept = remembered(localStorage, "h3-board", { ...offer.board, shots: [withKey(offer.shot)] });
  board.publish({ ...kept.value, preset: offer.presets.includes(kept.value.preset) ? kept.value.preset : offer.board.preset });
  board.subscribe((now) => kept.publish(now));
  const ids = () => [...new Set(Object.values(made.value.takes).flat().flatMap(({ films }) => films.map(({ id }) => id)))];
  const look = latest(() => ids().length && send("studio/board/films", ids()).catch(() => null), (states) => states && filmStates.publish(states));
  made.subscribe(look);
  onJobsChanged(look);
}

// A shot's labels count the film's references, and then its own.
export const labelled = ({ references }, shot) => ({ mode: "References", keyframes: {}, references: [...references, ...(shot?.references ?? [])] });

export const shotOf = (key) => board.value.shots.find((shot) => shot.key === key);

function publish(next) {
  boardSheet.withdraw(() => true);
  board.publish(next);
}

// If it moves files, the prompts' labels move with them.
export function change(part) {
  const next = { ...board.value, ...part };
  const follow = (shot) => (shot.prompt === shotOf(shot.key)?.prompt ? relabel(shot.prompt, labelled(board.value, shotOf(shot.key)), labelled(next, shot)) : shot.prompt);
  publish({ ...next, shots: next.shots.map((shot) => ({ ...shot, prompt: follow(shot) })) });
}

const withShot = (key, part) => board.value.shots.map((shot) => (shot.key === key ? { ...shot, ...part } : shot));

export const changeShot = (key, part) => change({ shots: withShot(key, part) });

// The only way in which the page removes or replaces what was typed, so that Undo can bring it back.
export function replace(part) {
  history.publish({ undo: [board.value, ...history.value.undo].slice(0, MOST_UNDONE), redo: [] });
  publish({ ...board.value, ...part });
}

export const chooseTake = (key, take) => sameShot(shotOf(key), take.shot) || replace({ shots: withShot(key, { ...take.shot, name: shotOf(key).name }) });

// `way` is "undo" or "redo".
export function travel(way) {
  const [back, [next, ...rest]] = [way === "undo" ? "redo" : "undo", history.value[way]];
  history.publish({ [way]: rest, [back]: [board.value, ...history.value[back]] });
  publish(next);
}

export const sameShot = (one, other) => JSON.stringify({ ...one, name: "" }) === JSON.stringify({ ...other, name: "" });

// `film` was queued from `sent`, when the page had `before`. Each shot now keeps its seed, so the next film reuses it.
export function keepFilm({ id, take, shots }, sent, before = sent) {
  const seeded = sent.shots.map((shot, number) => ({ ...shot, seed: shots[number].seed }));
  const known = new Set([board.value, ...history.value.undo, ...history.value.redo].flatMap((each) => each.shots.map(({ key }) => key)));
  const takes = Object.fromEntries(Object.entries(made.value.takes).filter(([key]) => known.has(key)));
  seeded.forEach((shot, number) => {
    const list = takes[shot.key] ?? [];
    const old = list.find((other) => sameShot(shot, other.shot));
    const films = [{ id, take, start: shots[number].start, end: shots[number].end }, ...(old?.films ?? [])].slice(0, MOST_FILMS);
    takes[shot.key] = old ? list.with(list.indexOf(old), { shot, films }) : [...list, { shot, films }];
  });
  made.publish({ takes, film: { id, take, board: { ...sent, shots: seeded } } });
  const seedOf = (list, key) => list.find((shot) => shot.key === key)?.seed;
  board.publish({ ...board.value, shots: board.value.shots.map((shot) => (shot.seed === seedOf(before.shots, shot.key) ? { ...shot, seed: seedOf(seeded, shot.key) } : shot)) });
}
