import sqlite3
from contextlib import closing

import pytest

from h3 import InputError
from h3.serve.store import MOST_INTERRUPTIONS, Store
from h3.serve.stored_job import Take

# As the first release wrote it. Every later release must open this.
FORMAT_1 = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, created REAL NOT NULL, ended REAL,
    wanted TEXT NOT NULL, done TEXT NOT NULL DEFAULT '[]', error TEXT, interruptions INTEGER NOT NULL DEFAULT 0
);
INSERT INTO jobs VALUES (1, 'video_1', 'running', 10.5, NULL,
    '{"request": {"prompt": "A kite", "seed": 7}, "preset": "exact", "overrides": {}, "takes": 2, "model": "demo",
      "width": 160, "height": 96, "frames": 124, "rows": 970, "steps": 50, "warnings": []}',
    '[{"seed": 7, "seconds": 2.5, "timings": {"decode": 1}, "peak_bytes": null, "machine": "CPU", "warnings": []}]',
    NULL, 0);
PRAGMA user_version = 1;
"""


@pytest.fixture
def store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as db:
        db.executescript(FORMAT_1)
    with closing(Store(tmp_path / "jobs.sqlite")) as store:
        yield store


def test_a_format_1_job_resumes_with_its_finished_takes(store):
    store.requeue(crashed=True)
    job = store.claim()
    assert (job.id, job.order.request["prompt"], job.order.takes) == ("video_1", "A kite", 2)
    assert job.done == (Take(7, 2.5, {"decode": 1}, None, "CPU", []),)
    assert store.claim() is None


def test_a_job_that_keeps_killing_the_server_fails_but_clean_stops_do_not_count(store):
    for crashed in [False] * 5 + [True] * (MOST_INTERRUPTIONS - 1):
        store.requeue(crashed=crashed)
        assert store.claim()
    store.requeue(crashed=True)
    assert store.claim() is None
    assert "died 3 times" in store.get("video_1").error


def test_a_result_that_comes_after_a_cancel_changes_nothing(store):
    store.end("video_1", "cancelled")
    cancelled = store.get("video_1")
    store.add_take("video_1", cancelled.done[0])
    store.end("video_1", "completed")
    assert store.get("video_1") == cancelled


def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(newer := tmp_path / "newer.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    (damaged := tmp_path / "damaged.sqlite").write_bytes(b"no database" * 50)
    for path, cause in ((newer, "has format 2"), (damaged, "not a job store")):
        before = path.read_bytes()
        with pytest.raises(InputError, match=cause):
            Store(path)
        assert path.read_bytes() == before
