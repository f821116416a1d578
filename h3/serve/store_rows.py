"""The table of jobs: its columns in each format, and a job as one of its rows."""

import json
import sqlite3
import unicodedata
from dataclasses import asdict, replace
from typing import Any

from h3.serve.stored_job import StoredJob, StoredOrder, Take, TakeId


def fold(text: str) -> str:
    """As a search compares it: without case or accents."""
    letters = unicodedata.normalize("NFKD", text.encode(errors="replace").decode()).casefold().replace("\0", " ")
    return letters if letters.isascii() else "".join(c for c in letters if not "\u0300" <= c <= "\u036f")


def from_row(row: sqlite3.Row) -> StoredJob:
    wanted, dropped = json.loads(row["wanted"]), json.loads(row["dropped"])
    source = wanted.pop("made_from", None)
    return StoredJob(
        StoredOrder(**wanted, made_from=source and TakeId(**source)),
        done=tuple(Take(**take) for take in json.loads(row["done"])),
        cancelled_takes=frozenset(dropped.get("cancelled", ())),
        deleted_takes=frozenset(dropped.get("deleted", ())),
        **{name: row[name] for name in ("id", "state", "created", "ended", "error", "interruptions")},
    )


def write_row(db: sqlite3.Connection, job: StoredJob) -> None:
    """A new job gets the next number. A deleted one leaves its id and number, so a client can delete as it pages."""
    row: dict[str, Any] = {
        "state": job.state,
        "ended": job.ended,
        "interruptions": job.interruptions,
        "wanted": json.dumps(asdict(job.order)),
        "done": json.dumps([asdict(take) for take in job.done]),
        "dropped": json.dumps({"cancelled": sorted(job.cancelled_takes), "deleted": sorted(job.deleted_takes)}),
        "error": job.error and job.error.encode(errors="replace").decode(),
        "words": " ".join([fold(job.order.request["prompt"]), *(str(take.seed) for take in job.done)]),
    }
    if job.state == "deleted":
        row |= {"wanted": "{}", "done": "[]", "dropped": "{}", "error": None, "words": ""}
    db.execute(
        f"INSERT INTO jobs (id, created, {', '.join(row)}) VALUES (?, ?{', ?' * len(row)}) "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in row)}",
        (job.id, job.created, *row.values()),
    )


def _to_format_1(db: sqlite3.Connection) -> None:
    db.execute(
        """CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, created REAL NOT NULL, ended REAL,
    wanted TEXT NOT NULL, done TEXT NOT NULL DEFAULT '[]', error TEXT, interruptions INTEGER NOT NULL DEFAULT 0
)"""
    )
    db.execute("CREATE INDEX jobs_by_state ON jobs (state, number)")
    db.execute("CREATE INDEX jobs_by_end ON jobs (ended)")


def _to_format_2(db: sqlite3.Connection) -> None:
    """In format 1 a take's number was its place in `done`, and only the job had a time."""
    db.execute("ALTER TABLE jobs ADD COLUMN dropped TEXT NOT NULL DEFAULT '{}'")
    db.execute("ALTER TABLE jobs ADD COLUMN words TEXT NOT NULL DEFAULT ''")
    for job in map(from_row, db.execute("SELECT * FROM jobs WHERE state != 'deleted'").fetchall()):
        done = (replace(take, number=place, finished=job.ended or job.created) for place, take in enumerate(job.done))
        write_row(db, replace(job, done=tuple(done)))


MIGRATIONS = (_to_format_1, _to_format_2)  # a store of format n has had the first n
FORMAT = len(MIGRATIONS)
