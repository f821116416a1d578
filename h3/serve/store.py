"""The jobs. Every change of state is one transaction, so a kill loses nothing."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from h3.errors import InputError
from h3.serve.http_refusals import NotFound, QueueFull
from h3.serve.store_file import StoreFile
from h3.serve.store_rows import fold, from_row, write_row
from h3.serve.stored_job import StoredJob, Take

_ACTIVE = "state IN ('queued', 'running')"
_MOST_WORDS = 50


@dataclass(frozen=True)
class FoundJob:
    job: StoredJob
    takes: tuple[Take, ...]  # those of `job.done` that were searched for


class Store:
    def __init__(self, path: Path) -> None:
        self._file = StoreFile(path)
        self.close = self._file.close

    def add(self, jobs: Sequence[StoredJob], limit: int) -> None:
        """All of them or none."""
        with self._file.writing() as db:
            self.check_room(sum(job.order.takes for job in jobs), limit)
            for job in jobs:
                write_row(db, job)

    def change(self, job_id: str, how: Callable[[StoredJob], StoredJob]) -> StoredJob:
        """Store `how(job)`, and return it. Nothing else changes the job meanwhile."""
        with self._file.writing() as db:
            job = _one(db, job_id)
            if (changed := how(job)) != job:
                write_row(db, changed)
        return changed

    def interrupt(self, *, crashed: bool) -> None:
        """Put the running job back in the queue, in the place that it had."""
        for running in self._jobs("state = 'running'"):
            self.change(running.id, lambda job: job.interrupted(crashed=crashed))

    def check_room(self, clips: int, limit: int) -> None:
        waiting = sum(len(job.unmade) for job in self.active())
        if clips and waiting + clips > limit:
            raise QueueFull(f"The queue holds {waiting} of at most {limit} clips, so {clips} more cannot be added now.")

    def get(self, job_id: str) -> StoredJob:
        with self._file.reading() as db:
            return _one(db, job_id)

    def find(self, job_id: str) -> StoredJob | None:
        return next(iter(self._jobs("id = ? AND state != 'deleted'", job_id)), None)

    def states(self) -> dict[str, str]:
        """Of every job that there has been, by id."""
        return dict(self._read("SELECT id, state FROM jobs"))

    def active(self) -> list[StoredJob]:
        return self._jobs(f"{_ACTIVE} ORDER BY number")

    def ended(self, limit: int) -> list[StoredJob]:
        """The last to end comes first."""
        return self._jobs("ended IS NOT NULL AND state != 'deleted' ORDER BY ended DESC LIMIT ?", limit)

    def page(self, after: str | None, limit: int, *, newest_first: bool) -> list[StoredJob]:
        return self._jobs(f"state != 'deleted' AND {self._beyond(after, newest_first)} LIMIT ?", limit)

    def search(
        self,
        text: str = "",
        *,
        seed: int | None = None,
        favourites: bool = False,
        cancelled: bool = False,
        failed: bool = False,
        after: str | None = None,
        limit: int = 24,
        newest_first: bool = True,
    ) -> list[FoundJob]:
        """Finished takes, grouped by job. Each word of `text` must be in the prompt, or be the take's seed.

        `after` is the id of the last job on the page before; it serves even once that job is deleted.
        Jobs that have no finished take are left out, unless `cancelled` or `failed` asks for their state.
        """
        words = fold(text).split()
        if len(words) > _MOST_WORDS:
            raise InputError(f"Search for at most {_MOST_WORDS} words.")

        def match(job: StoredJob) -> FoundJob | None:
            prompt = fold(job.order.request["prompt"])
            seeds = {word for word in words if word not in prompt} | ({str(seed)} if seed is not None else set())
            takes = tuple(t for t in job.done if seeds <= {str(t.seed)} and (t.favourite or not favourites))
            return FoundJob(job, takes) if takes or not (job.done or seeds or favourites) else None

        # SQLite narrows the jobs down by their text, and `match` has the last word on each take.
        needles = words + ([str(seed)] if seed is not None else [])
        tests = ["(done != '[]' OR (state = 'cancelled' AND ?) OR (state = 'failed' AND ?))"]
        tests += ["instr(words, ?)"] * len(needles) + ["""instr(done, '"favourite": true')"""] * favourites
        query = f"SELECT * FROM jobs WHERE {' AND '.join(tests)} AND {self._beyond(after, newest_first)}"
        with self._file.reading() as db, closing(db.execute(query, (cancelled, failed, *needles))) as rows:
            return list(islice(filter(None, map(match, map(from_row, rows))), limit))

    def uploads(self) -> set[str]:
        """The uploads that jobs use."""
        values = "SELECT DISTINCT node.atom FROM jobs, json_tree(wanted) AS node WHERE node.atom LIKE 'upload:%'"
        return {row[0] for row in self._read(values)}

    @property
    def revision(self) -> int:
        """Changes whenever a job does."""
        return self._read("PRAGMA data_version")[0][0]

    def _beyond(self, after: str | None, newest_first: bool) -> str:
        """The end of a query: the jobs that follow `after`, in order."""
        beyond, order, edge = ("<", "DESC", 2**62) if newest_first else (">", "ASC", 0)
        if after is not None:
            if not (found := self._read("SELECT number FROM jobs WHERE id = ?", after)):
                raise InputError(f"after: there is no video {after!r:.80}.")
            edge = found[0][0]
        return f"number {beyond} {edge} ORDER BY number {order}"

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._file.reading() as db:
            return db.execute(query, values).fetchall()

    def _jobs(self, where: str, *values: object) -> list[StoredJob]:
        return [from_row(row) for row in self._read(f"SELECT * FROM jobs WHERE {where}", *values)]


def _one(db: sqlite3.Connection, job_id: str) -> StoredJob:
    if rows := db.execute("SELECT * FROM jobs WHERE id = ? AND state != 'deleted'", (job_id,)).fetchall():
        return from_row(rows[0])
    raise NotFound(f"There is no video {job_id!r:.80}.")
