"""Restarts with other flags, a locked or lost store, and a full disk: none costs a job or a clip."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from h3 import InputError
from h3.checkpoint.model_configs import find_model
from h3.serve import store_file
from h3.serve.http_refusals import DiskFull
from tests.serve.support import finish, refusal, until, write_lora

pytestmark = pytest.mark.usefixtures("scripted")


def post(client, **fields):
    return client.post("/v1/videos", json={"prompt": "A kite", **fields}).raise_for_status().json()["id"]


def video(client, job_id):
    return client.get(f"/v1/videos/{job_id}").json()


def completes(client, job_id):
    until(lambda: not client.service.store.get(job_id).active)
    return video(client, job_id)["status"] == "completed"


def test_a_job_waits_for_its_model_or_lora_and_keeps_its_settings(connect, tmp_path):
    first, second = (str(shutil.copytree(find_model("demo").folder, tmp_path / side / "model")) for side in "ab")
    loras = {"files": {"loras": str(write_lora(tmp_path / "loras/ink.safetensors").parent)}}
    client = connect(model=first, overrides=loras | {"video_shift": 5})
    plain, adapted = post(client, n=2), post(client, loras=["ink"])
    finish(client.service, plain, 0)
    client.service.close()

    client = connect(model=second, overrides=loras)
    with client.service.working(pytest.fail):
        assert completes(client, post(client))
    for held in (video(client, plain), video(client, adapted)):
        assert (held["status"], held["error"]) == ("queued", None)
        assert held["waiting_for"] == f"This was queued for {first}, and the server now runs {second}."
    client.service.close()

    client = connect(model=first, overrides={"video_shift": 2, "steps": 3})
    with client.service.working(pytest.fail):
        assert completes(client, plain)
        until(lambda: "--lora-dir" in video(client, adapted)["waiting_for"])
    made_with = json.loads(client.service.clips.file(plain, 1).read_text())  # the scripted rank writes them
    assert (made_with["video_shift"], made_with.get("steps", 50)) == (5, 50)
    client.service.close()

    client = connect(model=first, overrides=loras)
    with client.service.working(pytest.fail):
        assert completes(client, adapted)
    assert video(client, adapted)["waiting_for"] is None


def test_a_locked_store_holds_the_queue_and_costs_nothing(connect, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(store_file, "LOCK_SECONDS", 0.05)
    client, hold = connect(), tmp_path / "hold"
    service, jobs = client.service, [post(client), post(client)]
    hold.touch()
    with service.working(pytest.fail), closing(sqlite3.connect(tmp_path / "out/jobs.sqlite")) as browser:
        until(lambda: service.supervisor.live)
        browser.execute("BEGIN IMMEDIATE")
        hold.unlink()
        until(lambda: service.supervisor.health.paused)
        assert "has locked" in video(client, jobs[1])["waiting_for"]
        assert "has locked" in refusal(client.post("/v1/videos", json={"prompt": "A kite"}), 503)
        browser.rollback()
        assert all(completes(client, job_id) for job_id in jobs)
    assert client.get(f"/v1/videos/{jobs[0]}/content").is_success
    assert "Restarting" not in caplog.text


def test_a_full_disk_holds_the_queue_until_there_is_room(connect, tmp_path, monkeypatch):
    client, hold, disk = connect(), tmp_path / "hold", SimpleNamespace(free=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    service, unlucky, waiting = client.service, post(client, prompt="refuse"), post(client)
    hold.touch()
    with service.working(pytest.fail):
        until(lambda: service.supervisor.live)
        disk.free = 4096  # it fills during the first job, which then fails
        hold.unlink()
        until(lambda: service.supervisor.health.paused)
        for held in (video(client, unlucky), video(client, waiting)):
            assert (held["status"], "disk is full" in held["waiting_for"]) == ("queued", True)
        disk.free = 2**40
        assert completes(client, waiting)


def test_on_a_full_disk_errors_are_json_and_a_delete_makes_room(connect, monkeypatch):
    client = connect()
    service, store, job_id = client.service, client.service.store, post(client, n=2)
    finish(service, job_id, 0, 1)
    with store._file.writing() as db:
        db.execute("PRAGMA max_page_count = 1")  # SQLite then acts as on a full disk
    assert "disk is full" in refusal(client.post("/v1/videos", json={"prompt": "A kite. " * 2000}), 507)
    assert [job.id for job in store.page(None, 9, newest_first=True)] == [job_id]

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def change_once_there_is_room(*arguments, change=store.change):
        if service.clips.file(job_id, 0).exists():
            raise DiskFull
        return change(*arguments)

    monkeypatch.setattr(service.uploads, "add", no_room)
    assert "disk is full" in refusal(client.post("/v1/files", files={"file": b"picture"}), 507)
    monkeypatch.setattr(store, "change", change_once_there_is_room)
    assert client.delete(f"/v1/videos/{job_id}?take=0").json()["file_paths"] == [str(service.clips.file(job_id, 1))]
    assert service.clips.file(job_id, 1).exists()


def test_even_a_bug_is_answered_in_json(connect, monkeypatch):
    client = connect()
    monkeypatch.setattr(client.service.store, "page", None)
    client = TestClient(client.app, base_url="http://127.0.0.1", raise_server_exceptions=False)
    assert "log says why" in refusal(client.get("/v1/videos"), 500)


def test_clips_that_the_store_has_lost_are_named_and_kept_with_their_uploads(open_service, media, tmp_path, caplog):
    service, path = open_service(media_dir=media), tmp_path / "out/jobs.sqlite"
    service.submit({"prompt": "A kite"}, None)
    service.close()
    backup, service = path.read_bytes(), open_service(media_dir=media)
    upload = service.sources.resolve("wide.png")
    (job,) = service.submit({"prompt": "A kite", "first_frame": service.uploads.uri(upload)}, None)
    finish(service, job.id, 0)
    service.close()
    path.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(InputError, match=f"jobs.sqlite lacks: 1, such as {job.id}"):
            open_service()
    path.write_bytes(backup)
    os.utime(upload.parent, (0, 0))
    open_service().submit({"prompt": "A kite"}, None)
    assert job.id in caplog.text
    assert service.clips.file(job.id, 0).exists() and upload.exists()


def test_a_delete_that_a_kill_cut_short_is_finished_at_the_next_start(open_service):
    service = open_service()
    (job,) = service.submit({"prompt": "A kite"}, None, takes=2)
    finish(service, job.id, 0, 1)
    service.store.change(job.id, lambda job: job.deleting(0))
    service.close()
    clips = open_service().clips
    assert [clips.file(job.id, take).exists() for take in range(2)] == [False, True]
