import json
import pickle
import random
import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from h3 import InputError, Request
from h3.serve import store_rows
from h3.serve.http_refusals import HttpRefusal
from h3.serve.rank_messages import ExpandTask
from h3.serve.store import Store
from h3.serve.stored_job import MOST_INTERRUPTIONS, StoredJob, StoredOrder, Take, TakeId
from tests.serve.support import refusal

STORED = Path(__file__).parents[1] / "stored"
ORDER = StoredOrder({"prompt": "A kite", "seed": 7}, "exact", {}, 3, "demo", 160, 96, 124, 970, 50, [])


def take(number):
    return Take(7 + number, 2.5, {"decode": 1}, None, "CPU", [], number)


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute("SELECT * FROM jobs")]


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "jobs.sqlite")) as store:
        yield store


def test_a_format_1_folder_opens_whole(connect, tmp_path):
    folder = shutil.copytree(STORED / "1.store", tmp_path / "out")
    before = [row for row in rows(folder / "jobs.sqlite") if row["state"] != "deleted"]
    client = connect()
    for row, job in zip(before, client.service.store.page(None, 9, newest_first=False), strict=True):
        assert all(getattr(job, name) == row[name] for name in ("id", "state", "created", "ended", "error"))
        assert json.loads(row["wanted"]).items() <= asdict(job.order).items()
        for number, (then, now) in enumerate(zip(json.loads(row["done"]), job.done, strict=True)):
            assert (then | {"number": number}).items() <= asdict(now).items()
    videos = client.get("/v1/videos?order=asc").json()["data"]
    assert [(video["status"], video["num_outputs"]) for video in videos] == [
        ("completed", 2),
        ("failed", None),
        ("failed", None),
        ("in_progress", 1),
        ("queued", None),
    ]
    assert [video["id"] for video in client.get("/v1/videos?search=cafe").json()["data"]] == [videos[3]["id"]]
    for path in (STORED / "1.store/clips").glob("*/*"):
        variant = {".mp4": "video", ".jpg": "thumbnail", ".png": "last_frame"}[path.suffix]
        served = client.get(f"/v1/videos/{path.parent.name}/content", params={"variant": variant, "take": path.name[0]})
        assert served.content == path.read_bytes()


def test_a_format_2_folder_opens_whole(connect, tmp_path):
    shutil.copytree(STORED / "2.store", tmp_path / "out")
    client = connect()
    made, queued = client.service.store.page(None, 9, newest_first=False)
    video = client.get(f"/v1/videos/{made.id}").json()
    assert video["takes"] == [
        {"take": 1, "seed": 8, "status": "completed", "favourite": True, "latents": False, "used": {}},
        {"take": 2, "seed": 9, "status": "cancelled", "favourite": False, "latents": False, "used": None},
    ]
    assert client.get(video["url"]).content == (STORED / "2.store/clips" / made.id / "1.mp4").read_bytes()
    assert "has no take 0" in refusal(client.get(f"/v1/videos/{made.id}/content?take=0"), 404)
    assert [found.job for found in client.service.store.search("RED 8", favourites=True)] == [made]
    assert (queued.state, queued.order.made_from, queued.order.weights) == ("queued", TakeId(made.id, 1), ["demo"])
    assert client.service.catalogue.lacks(queued.order) is None
    assert client.service.catalogue.settings_of(queued.order).video_shift == 6


def test_a_migration_that_fails_leaves_the_old_store(tmp_path, monkeypatch):
    def full(db, job):
        raise sqlite3.OperationalError("database or disk is full")

    before = rows(path := Path(shutil.copy(STORED / "1.store/jobs.sqlite", tmp_path)))
    monkeypatch.setattr(store_rows, "write_row", full)
    with pytest.raises(InputError, match="disk is full"):
        Store(path)
    assert rows(path) == before
    monkeypatch.undo()
    Store(path).close()


def test_a_job_keeps_its_kind_its_source_and_their_uploads(store):
    order = replace(ORDER, kind="edit", made_from=TakeId("video_1", 2), details={"mask": "upload:a/mask.png"})
    store.add([job := StoredJob(order)], 9)
    assert store.get(job.id) == job
    assert store.uploads() == {"upload:a/mask.png"}


def test_a_job_that_keeps_killing_the_server_fails_but_clean_stops_do_not_count(store):
    store.add([job := StoredJob(ORDER, state="running")], 9)
    for crashed in [False] * 5 + [True] * (MOST_INTERRUPTIONS - 1):
        store.interrupt(crashed=crashed)
        assert store.get(job.id).state == "queued"
        store.change(job.id, StoredJob.starting)
    store.interrupt(crashed=True)
    assert store.get(job.id).state == "failed"
    assert "died 3 times" in store.get(job.id).error


def test_a_result_that_comes_after_a_cancel_changes_nothing():
    cancelled = StoredJob(ORDER, state="running").cancelling(None)
    assert cancelled.with_take(take(0)).ending("completed") == cancelled


def test_no_order_of_changes_loses_a_take_or_strands_a_job():
    changes = [
        lambda job, number: job.starting().with_take(take(number or 0)),
        lambda job, number: job.interrupted(crashed=False),
        lambda job, number: job.ending("failed", "No."),
        StoredJob.cancelling,
        StoredJob.requeued,
        StoredJob.deleting,
    ]
    for seed in range(300):
        draw, job = random.Random(seed), StoredJob(ORDER)
        for _ in range(20):
            (change,), number, before = draw.choices(changes, (5, 1, 1, 3, 3, 1)), draw.choice([None, 0, 1, 2]), job
            with suppress(HttpRefusal):
                job = change(job, number)
            if job.state == "deleted":
                assert change is StoredJob.deleting
                assert number is None or before.deleted_takes == {0, 1, 2} - {number}
                break
            finished = [each.number for each in job.done]
            assert sorted([*finished, *job.cancelled_takes, *job.deleted_takes, *job.unmade]) == [0, 1, 2]
            lost = {each.number for each in before.done} - set(finished)
            assert lost <= ({number} if change is StoredJob.deleting else set())
            assert job.active == (job.ended is None)
            assert job.unmade or not job.active


def test_a_newer_damaged_or_foreign_store_is_refused_and_left_alone(tmp_path):
    for name, statement in (("newer", "PRAGMA user_version = 3"), ("foreign", "CREATE TABLE invoices (sum)")):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
    (tmp_path / "text").write_bytes(b"no database" * 50)
    with closing(Store(tmp_path / "whole")) as store:
        long = replace(ORDER, request={"prompt": "A kite. " * 900, "seed": 1})
        store.add([StoredJob(order) for order in [ORDER] * 20 + [long]], 99)
    whole, page = (tmp_path / "whole").read_bytes(), 4096
    causes = {"newer": "has format 3", "foreign": "another program's", "text": "not a job store"}
    for start in range(0, len(whole), page):
        (tmp_path / str(start)).write_bytes(whole[:start] + bytes(page) + whole[start + page :])
        causes[str(start)] = "not a job store"
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=cause):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("overrides", [{}, {"steps": 50}])
def test_stored_settings_tell_steps_that_were_given_from_the_default(open_service, overrides):
    service = open_service()
    (job,) = service.submit({"prompt": "A kite"}, None, overrides)
    settings = service.catalogue.settings_of(service.store.get(job.id).order)
    task = pickle.loads(pickle.dumps(ExpandTask(request=Request(prompt="A kite"), settings=settings)))
    assert (task.settings.steps, task.settings.steps_given) == (50, bool(overrides))
