"""The SQLite file under the store: checked and brought up to date when it is opened, and failing with h3's errors."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from h3.errors import H3Error, InputError
from h3.serve.http_refusals import DiskFull, Unavailable
from h3.serve.store_rows import FORMAT, MIGRATIONS, from_row

LOCK_SECONDS = 3.0  # that a write waits for another program to let go of the file


class StoreFile:
    """Reads have a connection of their own, so that a status call never waits for a write to reach the disk."""

    def __init__(self, path: Path) -> None:
        self._write_lock, self._read_lock = threading.Lock(), threading.Lock()
        try:
            with ExitStack() as stack:
                self._writer, self._reader = (stack.enter_context(closing(_connect(path))) for _ in range(2))
                _bring_up_to_date(self._writer, path)
                stack.pop_all()
        except InputError:
            raise
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            raise InputError(f"{path} is not a job store that h3 can open: {error}.") from None

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction: all of it reaches the disk, or none."""
        with self._write_lock, _explained(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._read_lock, _explained():
            yield self._reader


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=LOCK_SECONDS, check_same_thread=False)
    db.row_factory = sqlite3.Row
    return db


def _bring_up_to_date(db: sqlite3.Connection, path: Path) -> None:
    """Nothing is written to a file that is refused."""
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release of h3 reads format {FORMAT}.")
    if version < 1 and db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        raise ValueError("it holds another program's tables")
    if db.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
        raise ValueError("it is damaged")
    db.execute("PRAGMA secure_delete = ON")
    with db:
        db.execute("BEGIN")
        for number, migrate in enumerate(MIGRATIONS[version:], version + 1):
            migrate(db)
            db.execute(f"PRAGMA user_version = {number}")
        # SQLite checks its own structure, but not the text in it.
        for row in db.execute("SELECT * FROM jobs WHERE state != 'deleted'").fetchall():
            from_row(row)
            if "\0" in row["words"]:
                raise ValueError("it is damaged")
    db.execute("PRAGMA journal_mode = WAL")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
            raise DiskFull from None
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise Unavailable("Another program has locked the server's jobs.sqlite.") from None
        if isinstance(error, sqlite3.OperationalError):
            raise Unavailable(f"The server cannot use its jobs.sqlite: {error}.") from None
        raise H3Error(f"The server cannot use its jobs.sqlite: {error}.") from None
