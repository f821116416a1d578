"""The gallery's jobs, each with the tiles that the page draws for it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from h3.serve.store import FoundJob, Store
from h3.serve.stored_job import StoredOrder
from h3.serve.titles import title

Shelf = Literal["clips", "favourites", "cancelled"]

_BATCH = 200  # jobs read from the store at once


def gallery_page(store: Store, words: str, shelf: Shelf, before: float, limit: int) -> dict[str, Any]:
    """The newest `limit` jobs that were asked for before the Unix time `before`."""
    early = (found for found in _search(store, words, shelf) if found.job.created < before)
    shelved = list(islice(((found, tiles) for found in early if (tiles := _tiles(found, shelf))), limit + 1))
    jobs, last = [], None
    for found, tiles in shelved[:limit]:
        job, order = found.job, found.job.order
        asked = (fields | {"seed": None} for fields in (order.request, order.details.get("fields", {})))
        wish = (*asked, order.preset, order.overrides, kind_of(order), order.made_from)
        about = {"id": job.id, "created": job.created, "title": title(order.request["prompt"]), "kind": kind_of(order)}
        jobs.append(about | {"tiles": tiles, "like_the_last": wish == last})  # if so, they are takes of one request
        last = wish
    return {"jobs": jobs, "more": len(shelved) > limit}


def kind_of(order: StoredOrder) -> str:
    return "draft" if "finish_edge" in order.details else order.kind


def _search(store: Store, words: str, shelf: Shelf) -> Iterator[FoundJob]:
    which = {"favourites": shelf == "favourites", "cancelled": shelf == "cancelled", "failed": shelf == "clips"}
    after = None
    while batch := store.search(words, after=after, limit=_BATCH, **which):
        yield from batch
        after = batch[-1].job.id


def _tiles(found: FoundJob, shelf: Shelf) -> list[dict[str, Any]]:
    """A failure is shown among the clips, so that it is not missed. A cancel is shown only on its own shelf."""
    job = found.job
    clips = [
        {"take": take.number, "state": "clip", "seed": str(take.seed), "favourite": take.favourite}
        for take in found.takes
    ]
    stopped = [{"take": number, "state": job.state} for number in (job.unmade or sorted(job.cancelled_takes))[:1]]
    if shelf == "cancelled":
        return stopped if job.state == "cancelled" else []
    return clips + stopped if (shelf, job.state) == ("clips", "failed") else clips
