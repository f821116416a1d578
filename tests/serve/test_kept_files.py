"""What the server keeps beside a take: latents within their budget, exports and time lines."""

import io
import os
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from h3.media import Mp4Writer, open_footage, read_track
from h3.record import Record
from h3.serve import overviews
from tests.serve.support import made, refusal, until, write_take


def test_latents_go_by_last_use_with_favourites_last_and_a_queued_jobs_never(connect):
    client = connect()
    service, ids = client.service, [made(client) for _ in range(4)]
    files = [service.clips.latents(job_id, 0) for job_id in ids]
    files.append(window := service.options.windows / f"{'a' * 24}.latents.safetensors")
    window.parent.mkdir()
    window.write_bytes(bytes(1000))
    client.put(f"/v1/videos/{ids[0]}/favourite")
    edit = client.post(f"/v1/videos/{ids[1]}/extend").json()["id"]
    story = client.post("/v1/stories", json={"shots": ["A kite"]}).json()["id"]
    for age, file in enumerate(files):
        os.utime(file, (age, age))
    client.delete(f"/v1/videos/{client.post(f'/v1/videos/{ids[2]}/extend').json()['id']}")  # which uses it

    def kept(budget):
        service.latents.budget_bytes = budget
        service.latents.trim()
        left = [number for number, file in enumerate(files) if file.exists()]
        assert client.get("/v1/latents").json()["used_bytes"] == 1000 * len(left)
        return left

    assert [kept(budget) for budget in (5000, 4000, 3000, 0)] == [[0, 1, 2, 3, 4], [0, 1, 2, 4], [0, 1, 4], [1, 4]]
    assert [client.get(f"/v1/videos/{job_id}").json()["takes"][0]["latents"] for job_id in ids[:2]] == [False, True]
    assert client.post(f"/v1/videos/{ids[0]}/extend?dry_run=1").status_code == 200
    for job_id in (edit, story):
        client.post(f"/v1/videos/{job_id}/cancel")
    assert kept(0) == []
    assert all(service.clips.file(job_id, 0).exists() for job_id in ids)


def test_the_budget_is_applied_at_a_start_and_spares_what_a_failed_decode_left(connect):
    client = connect()
    rescue = client.service.clips.latents(client.post("/v1/videos", json={"prompt": "A kite"}).json()["id"], 0)
    rescue.parent.mkdir()
    rescue.write_bytes(bytes(7))
    made(client)
    client.service.close()
    report = connect(max_latents_gb=0).get("/v1/latents").json()
    assert (report["used_bytes"], report["budget_bytes"], rescue.exists()) == (7, 0, True)


def test_a_take_without_latents_is_exported_with_no_rank(connect, tmp_path):
    client = connect()
    job_id = made(client, latents=0, seed=4)
    route, frames = f"/v1/videos/{job_id}/export", next(open_footage(client.service.clips.file(job_id, 0)).read())

    def export(kind, **query):
        reply = client.get(route, params={"format": kind, **query}).raise_for_status()
        assert f'filename="a-kite-4.{kind}"' in reply.headers["content-disposition"]
        (path := tmp_path / f"clip.{kind}").write_bytes(reply.content)
        return path

    assert np.array_equal(next(open_footage(mov := export("mov", lossless=True)).read()), frames)
    assert Record.read(mov).request["seed"] == 4
    assert read_track(export("wav"))[0].shape == (2, round(56 / 24 * 32_000))
    assert [open_footage(export(kind)).frames for kind in ("gif", "webp")] == [56, 56]
    with zipfile.ZipFile(export("zip")) as archive:
        assert np.array_equal(Image.open(archive.open("frame_000003.png")), frames[3])
    status = client.post(f"{route}?format=zip").json()
    assert (status["status"], status["progress"], status["from_latents"]) == ("completed", 100, False)
    for query in ("format=avi", "format=../x", "format=gif&lossless=1", ""):
        refusal(client.get(f"{route}?{query}"))
    assert len(list(client.service.options.cache.glob("exports/*/*"))) == 5
    client.delete(f"/v1/videos/{job_id}")
    refusal(client.get(f"{route}?format=zip"), 404)
    assert not list(client.service.options.cache.glob("exports/*"))


def test_an_export_from_latents_waits_for_the_take_in_hand_and_holds_nobody_up(connect, scripted, tmp_path):
    client = connect()
    job_id, pasted = made(client), made(client)
    write_take(client.service.clips.file(pasted, 0), {}, source_pixels=True)
    route = f"/v1/videos/{job_id}/export?format="
    (hold := tmp_path / "hold").touch()
    client.post("/v1/videos", json={"prompt": "fine"})
    with client.service.working(pytest.fail):
        until(lambda: client.service.supervisor.live)
        assert [client.post(route + kind).json()["status"] for kind in ("wav", "gif")] == ["queued"] * 2
        assert client.get(route + "wav&quick=1").content.startswith(b"RIFF")
        assert client.get(f"/v1/videos/{pasted}/export?format=wav").content.startswith(b"RIFF")
        client.service.clips.latents(job_id, 0).unlink()  # as the budget may
        hold.unlink()
        assert client.get(route + "wav").content == bytes(1000)
        until(lambda: client.post(route + "gif").json()["status"] == "failed")
        assert client.get(route + "gif").content.startswith(b"GIF")  # the next try has only the MP4


@pytest.mark.parametrize("frames", [56, 600])
def test_a_time_line_shows_each_part_of_the_take_and_is_made_once(connect, frames, monkeypatch):
    monkeypatch.setattr(overviews, "_SEEK_AFTER", 10)  # so that 25 s is long enough to seek in
    client = connect()
    job_id = made(client)
    job = client.service.store.get(job_id)
    client.service.store.change(job_id, lambda _: replace(job, order=replace(job.order, frames=frames)))
    sound = np.zeros((2, frames * 8000 // 24), np.float32)
    sound[1, sound.shape[1] // 2 :] = 0.5 * np.sin(np.arange(sound.shape[1] - sound.shape[1] // 2) / 2)
    video, greys = client.service.clips.file(job_id, 0), np.linspace(0, 255, frames).astype(np.uint8)
    with Mp4Writer(video, width=24, height=16, frames=frames, audio=sound, sample_rate=8000) as writer:
        writer.write(np.broadcast_to(greys[:, None, None, None], (frames, 16, 24, 3)))

    line = client.get(f"/v1/videos/{job_id}/timeline").raise_for_status().json()
    assert (line["frames"], line["thumbnails"], len(line["waveform"])) == (frames, 24, 800)
    assert max(line["waveform"][:380]) < 0.02 and line["waveform"][420:780] == pytest.approx([0.5] * 360, abs=0.05)
    strip = client.get(line["strip"]).content
    shown = np.asarray(Image.open(io.BytesIO(strip))).reshape(96, 24, 144, 3).mean((0, 2, 3))
    assert shown == pytest.approx(greys[((np.arange(24) + 0.5) * frames / 24).astype(int)], abs=3)
    video.write_text("No longer a video.")
    assert (client.get(f"/v1/videos/{job_id}/timeline").json(), client.get(line["strip"]).content) == (line, strip)
    client.delete(f"/v1/videos/{job_id}")
    assert not list(client.service.options.cache.glob("overviews/*"))
