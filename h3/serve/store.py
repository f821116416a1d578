"""The jobs, in SQLite. Every change of state is one committed statement, so a kill loses nothing."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from h3.errors import InputError
from h3.serve.http_refusals import NotFound, QueueFull
from h3.serve.stored_job import State, StoredJob, StoredOrder, Take

FORMAT = 1
MOST_INTERRUPTIONS = 3  # a job that was running at this many crashes may be their cause

# A deleted job leaves its id and number, so that a client can delete as it pages through the list.
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, created REAL NOT NULL, ended REAL,
    wanted TEXT NOT NULL, done TEXT NOT NULL DEFAULT '[]', error TEXT, interruptions INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_by_end ON jobs (ended);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_COLUMNS = "wanted, id, state, created, ended, done, error"
_ACTIVE = "state IN ('queued', 'running')"


class Store:
    def __init__(self, path: Path) -> None:
        # Reads have a connection of their own, so that a status call never waits for a write to reach the disk.
        self._writer, self._reader = (sqlite3.connect(path, check_same_thread=False) for _ in range(2))
        self._write_lock, self._read_lock = threading.Lock(), threading.Lock()
        try:
            version = self._writer.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise InputError(f"{path} has format {version}, and this release of h3 reads format {FORMAT}.")
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA secure_delete = ON")
            if not version:
                self._writer.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is not a job store that h3 can open: {error}.") from None

    def close(self) -> None:
        with self._read_lock, self._write_lock:
            self._reader.close()
            self._writer.close()

    def add(self, jobs: Sequence[StoredJob], limit: int) -> None:
        """All of them or none."""
        with self._writing() as db:
            self.check_room(sum(job.order.takes for job in jobs), limit)
            rows = [(job.id, job.created, json.dumps(asdict(job.order))) for job in jobs]
            db.executemany("INSERT INTO jobs (id, state, created, wanted) VALUES (?, 'queued', ?, ?)", rows)

    def check_room(self, clips: int, limit: int) -> None:
        left = "json_extract(wanted, '$.takes') - json_array_length(done)"
        waiting = int(self._read(f"SELECT total({left}) FROM jobs WHERE {_ACTIVE}")[0][0])
        if waiting + clips > limit:
            raise QueueFull(f"The queue holds {waiting} of at most {limit} clips, so {clips} more cannot be added now.")

    def claim(self) -> StoredJob | None:
        """Mark the oldest queued job as running."""
        with self._writing() as db:
            oldest = "SELECT min(number) FROM jobs WHERE state = 'queued'"
            rows = db.execute(f"UPDATE jobs SET state = 'running' WHERE number = ({oldest}) RETURNING {_COLUMNS}")
            return next(map(_job, rows.fetchall()), None)

    def add_take(self, job_id: str, take: Take) -> None:
        with self._writing() as db:
            change = "UPDATE jobs SET done = json_insert(done, '$[#]', json(?)) WHERE id = ? AND state = 'running'"
            db.execute(change, (json.dumps(asdict(take)), job_id))

    def end(self, job_id: str, state: State, error: str | None = None) -> None:
        """A job ends once: whichever of a cancel and a result comes second changes nothing."""
        with self._writing() as db:
            change = f"UPDATE jobs SET state = ?, error = ?, ended = ? WHERE id = ? AND {_ACTIVE}"
            db.execute(change, (state, error, time.time(), job_id))

    def delete(self, job_id: str) -> None:
        with self._writing() as db:
            change = "UPDATE jobs SET state = 'deleted', wanted = '{}', done = '[]', error = NULL WHERE id = ?"
            db.execute(change, (job_id,))

    def requeue(self, *, crashed: bool) -> None:
        """Put the running job back at the head of the queue. Its finished takes are kept."""
        with self._writing() as db:
            db.execute(
                "UPDATE jobs SET state = 'queued', interruptions = interruptions + ? WHERE state = 'running'",
                (crashed,),
            )
            cause = f"The server died {MOST_INTERRUPTIONS} times while making this clip. It may be too large."
            db.execute(
                "UPDATE jobs SET state = 'failed', error = ?, ended = ? WHERE state = 'queued' AND interruptions >= ?",
                (cause, time.time(), MOST_INTERRUPTIONS),
            )

    def get(self, job_id: str) -> StoredJob:
        if found := self._jobs("id = ? AND state != 'deleted'", job_id):
            return found[0]
        raise NotFound(f"There is no video {job_id!r:.80}.")

    def state(self, job_id: str) -> str:
        return self._read("SELECT state FROM jobs WHERE id = ?", job_id)[0][0]

    def active(self) -> list[StoredJob]:
        return self._jobs(f"{_ACTIVE} ORDER BY number")

    def ended(self, limit: int) -> list[StoredJob]:
        """The last to end comes first."""
        return self._jobs("ended IS NOT NULL AND state != 'deleted' ORDER BY ended DESC LIMIT ?", limit)

    def page(self, after: str | None, limit: int, *, newest_first: bool) -> list[StoredJob]:
        beyond, order, edge = ("<", "DESC", 2**62) if newest_first else (">", "ASC", 0)
        if after is not None:
            if not (found := self._read("SELECT number FROM jobs WHERE id = ?", after)):
                raise InputError(f"after: there is no video {after!r:.80}.")
            edge = found[0][0]
        return self._jobs(f"state != 'deleted' AND number {beyond} ? ORDER BY number {order} LIMIT ?", edge, limit)

    def uploads(self) -> set[str]:
        """The uploads that jobs use."""
        values = "SELECT DISTINCT node.atom FROM jobs, json_tree(wanted) AS node WHERE node.atom LIKE 'upload:%'"
        return {row[0] for row in self._read(values)}

    @property
    def revision(self) -> int:
        """Changes whenever a job does."""
        return self._read("PRAGMA data_version")[0][0]

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._writer:
            yield self._writer

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._read_lock:
            return self._reader.execute(query, values).fetchall()

    def _jobs(self, where: str, *values: object) -> list[StoredJob]:
        return [_job(row) for row in self._read(f"SELECT {_COLUMNS} FROM jobs WHERE {where}", *values)]


def _job(row: Any) -> StoredJob:
    wanted, job_id, state, created, ended, done, error = row
    takes = tuple(Take(**take) for take in json.loads(done))
    return StoredJob(StoredOrder(**json.loads(wanted)), job_id, state, created, ended, takes, error)
