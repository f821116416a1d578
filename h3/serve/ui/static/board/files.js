// Opening and saving the file of `h3 story`, and opening a film from the gallery.

import { el } from "../dom.js";
import { withKey } from "../pickers.js";
import { call, fetched, posting, send, upload } from "../server.js";
import { view } from "../view.js";
import { board, boardSheet, keepFilm, replace } from "./state.js";

const { attempt, expect, remark, soundFields } = boardSheet;

const keyedFiles = (owner) => ({ ...owner, guides: owner.guides.map(withKey), references: owner.references.map(withKey) });

function fillFrom(name, ask) {
  view.publish({ name: "board" });
  return expect("file", name, () => attempt("file", async () => {
    const { board: opened, notes, film } = await ask();
    replace({ ...keyedFiles(opened), sound: opened.sound && withKey(opened.sound), shots: opened.shots.map((shot) => withKey(keyedFiles(shot))) });
    if (film) keepFilm(film, board.value);
    remark("file", "warning", notes);
    document.querySelector("#board").scrollIntoView({ block: "nearest", behavior: "smooth" });
  }));
}

export const openFilm = (id, take) => fillFrom("the film's story", () => send("studio/board/reuse", { id, take }));

// `files` are a story and any of the media that it names.
export const openStory = (files, limit) => fillFrom("the story", async () => {
  const stories = files.filter(({ name }) => /\.toml$/i.test(name));
  if (stories.length !== 1) throw new Error("Choose one story, a .toml file, together with the files that it names.");
  const body = new FormData();
  body.append("story", stories[0]);
  for (const file of files) if (file !== stories[0]) body.append("media", (await upload(file, limit)).id);
  return call("studio/board/open", { method: "POST", body });
});

// `format` is "toml" for the file alone, or "zip" for it beside its media.
export const saveStory = (format) => attempt("file", async () => {
  const sound = await soundFields();
  if (!sound) return;
  const reply = await fetched(`studio/board/save?format=${format}`, posting(sound));
  const href = URL.createObjectURL(await reply.blob());
  el("a", { href, download: `story.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // by when the browser has it
});
