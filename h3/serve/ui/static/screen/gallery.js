// The finished clips, newest first, under their days and with the takes of one request together. The server searches, and
// more is fetched as the end comes into sight. The search, the amount and the scroll outlive news and a reload.

import { remembered } from "../channel.js";
import { button, el, keyed, options, pane } from "../dom.js";
import { reuseMp4 } from "../form/reuse.js";
import { picker } from "../pickers.js";
import { Unreachable, call, fileOf, latest, onJobsChanged } from "../server.js";
import { KINDS, count, day, dotted } from "../words.js";
import { suggest, watch, watching } from "./watching.js";

const PAGE = 40; // jobs
const SHELVES = { clips: "All clips", favourites: "Favourites", cancelled: "Cancelled" };

const place = remembered(sessionStorage, "h3-gallery", { words: "", shelf: "clips", until: "", limit: PAGE, scroll: 0 });
const move = (part) => place.publish({ ...place.value, ...part });

// Headings and groups in one list. A group is keyed by its oldest job, so that it keeps its element when a take is added.
function rowsOf(jobs) {
  const rows = [];
  let heading;
  for (const job of jobs) {
    if (heading !== (heading = day(job.created))) rows.push({ key: heading });
    if (!job.like_the_last || !rows.at(-1).tiles) rows.push({ title: dotted(KINDS[job.kind], job.title), tiles: [] });
    Object.assign(rows.at(-1), { key: job.id }).tiles.unshift(...job.tiles.map((tile) => ({ ...tile, job, key: `${job.id} ${tile.take} ${tile.state}` })));
  }
  return rows;
}

function tile({ job, take, state, seed }) {
  const face = seed ? el("img", { src: fileOf(job.id, take, "thumbnail"), alt: "", loading: "lazy" }) : el("i", {}, state === "failed" ? "Failed" : "Cancelled");
  const name = dotted(KINDS[job.kind], job.title, seed ? `seed ${seed}` : state);
  const node = button(face, () => watch(job.id, take), { class: `h3-tile ${state}`, title: name, "aria-label": name });
  function update({ favourite }) {
    node.classList.toggle("favourite", Boolean(favourite));
    node.ariaPressed = watching.value.id === job.id && watching.value.take === take;
  }
  return { node, update };
}

function row({ key, tiles }) {
  if (!tiles) return { node: el("h3", {}, key) };
  const [takes, caption] = [el("div", { class: "h3-takes" }), el("small")];
  const node = el("div", { class: "h3-group" }, takes, caption);
  const draw = keyed(takes, tile);
  function update({ tiles, title }) {
    node.style.setProperty("--takes", tiles.length);
    caption.textContent = dotted(tiles.length > 1 && count(tiles.length, "take"), title);
    draw(tiles);
  }
  return { node, update };
}

function query({ words, shelf, until, limit }) {
  const before = until && { before: new Date(`${until}T24:00`).getTime() / 1000 }; // the end of that day, where the user is
  return new URLSearchParams({ words, shelf, limit, ...before });
}

export function gallery(offer) {
  const [grid, empty] = [el("div", { class: "h3-tiles" }), el("small", { role: "status" })];
  const older = button("Show older", () => (move({ limit: place.value.limit + PAGE }), fetchJobs()), { hidden: true });
  const scroller = el("div", { class: "h3-shelf", onscroll: () => move({ scroll: scroller.scrollTop }) }, grid, empty, older);
  const drawRows = keyed(grid, row);
  let rows = [];
  let scrollTo = place.value.scroll; // for when the next answer has been drawn

  const fetchJobs = latest(() => call(`studio/gallery?${query(place.value)}`).catch((error) => ({ error })), (found) => {
    if (found.error instanceof Unreachable) return; // the masthead says so, and the clips stay in sight
    drawRows((rows = rowsOf(found.jobs ?? [])));
    older.hidden = !found.more;
    const { words, shelf, until } = place.value;
    const why = words || until ? "Nothing matches." : shelf === "clips" ? "No clips yet." : "None.";
    empty.textContent = found.error?.message ?? (rows.length ? "" : why);
    if (scrollTo !== null) scroller.scrollTop = scrollTo;
    scrollTo = null;
    const newest = rows[1]?.tiles.at(-1);
    if (newest) suggest(newest.job.id, newest.take);
  });

  function filter(name, control) {
    control.value = place.value[name];
    control.addEventListener("input", () => {
      move({ [name]: control.value, limit: PAGE });
      scrollTo = 0;
      fetchJobs();
    });
    return control;
  }

  fetchJobs();
  onJobsChanged(fetchJobs);
  watching.subscribe(() => drawRows(rows));
  new IntersectionObserver((seen) => seen.at(-1).isIntersecting && older.click(), { root: scroller, rootMargin: "300px" }).observe(older);
  return pane("gallery", "Gallery",
    el("div", { class: "h3-line" }, el("h2", {}, "Gallery"),
      picker("Settings from an MP4…", { accept: "video/mp4", "aria-label": "Settings from an MP4" }, ([mp4]) => reuseMp4(mp4, offer.upload_bytes), "h3-button last")),
    filter("words", el("input", { type: "search", placeholder: "Search by words or seed", "aria-label": "Search the gallery" })),
    el("div", { class: "h3-line h3-filters" },
      filter("shelf", el("select", { "aria-label": "Which clips" }, options(SHELVES))),
      filter("until", el("input", { type: "date", max: "9999-12-31", "aria-label": "Up to this day", title: "Up to this day" }))),
    scroller);
}
