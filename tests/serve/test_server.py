"""Real clients against one real server with two ranks and a key, on a folder that the last release left."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import gradio_client
import httpx
import numpy as np
import openai
import psutil
import pytest
from gradio_client.exceptions import AppError
from PIL import Image

from h3 import Pipeline
from h3.bench.serve_process import Server
from h3.bench.serve_soak import soak
from h3.latents import Latents
from h3.media import read_clip
from h3.record import Record
from tests.serve.support import data_uri, refusal, write_lora, write_take
from tests.serve.tls_proxy import tls_proxy

KEY = "open-sesame"
STORED = Path(__file__).parents[1] / "stored/1.store"
SHORT = {"prompt": "A red circle", "seconds": 0.9, "short_edge": 64, "steps": 2, "seed": 1}
ENDLESS = SHORT | {"steps": 1000}


@pytest.fixture(scope="module")
def server(tmp_path_factory, media):
    folder = tmp_path_factory.mktemp("server")
    shutil.copytree(STORED, folder / "outputs")
    loras = write_lora(folder / "loras/ink.safetensors").parent
    (config := folder / "quick.toml").write_text("steps = 2")
    flags = ["--gpus", "2", "--media-dir", str(media), "--lora-dir", str(loras), "--config", str(config)]
    with Server(folder, *flags, key=KEY) as server:
        server.ready()
        yield server


@pytest.fixture
def desktop(monkeypatch):
    """A server that is started from here on has no POSIX calls, and a SOCKS proxy that it must not use."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support/as_windows"), prepend=os.pathsep)
    probe = "import socket; __name__ = 'h3.probe'; assert not hasattr(socket, 'AF_UNIX'); import fcntl"
    assert b"No module named 'fcntl'" in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("https_proxy", f"socks://127.0.0.1:{proxy.getsockname()[1]}")  # as GNOME writes it
        yield
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def submit(server, fields):
    return server.http.post("/v1/videos", json=fields).raise_for_status().json()["id"]


def under_way(server, job_id):
    server.until(lambda: server.video(job_id)["progress"])


def content(server, job_id, **query):
    assert server.ended(job_id)["error"] is None
    return server.http.get(f"/v1/videos/{job_id}/content", params=query).raise_for_status().content


def gone(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(runs, processes))


def test_the_last_releases_queue_runs(server):
    waiting = server.http.get("/v1/videos?order=asc").json()["data"][3:5]
    resumed, queued = (server.ended(video["id"])["file_paths"] for video in waiting)
    made = [Record.read(path) for path in resumed + queued]
    assert [record.request["seed"] for record in made] == [2**64 - 2, 2**64 - 1, 5]
    assert made[1].settings["video_shift"] == 6
    assert made[2].request["first_frame"].endswith("red square.png")
    assert Path(resumed[0]).read_bytes() == (STORED / "clips" / waiting[0]["id"] / "0.mp4").read_bytes()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_with_minimaxs_kind_of_body(server, tmp_path):
    def curl(route, *arguments):
        command = ["curl", "-sf", "--noproxy", "*", "-H", f"Authorization: Bearer {KEY}", server.url + route]
        return subprocess.run([*command, *arguments], capture_output=True, check=True).stdout

    conditions = [{"type": "video", "uri": "walk.mp4"}, {"type": "audio", "uri": "voice.wav"}]
    body = {
        "task": "ref2va",
        "prompt": "<Video 1> with <Audio 2>",
        "conditions": [condition | {"role": "reference"} for condition in conditions],
        "target": {"short_edge": 64, "aspect_ratio": "1:1", "duration_seconds": 0.9},
        "n": 2,
    }
    video = server.ended(json.loads(curl("/v1/videos", "-d", json.dumps(body)))["id"])
    assert (video["status"], video["progress"], video["size"]) == ("completed", 100, "64x64")
    for variant in range(2):
        curl(f"/v1/videos/{video['id']}/content?variant={variant}", "-o", tmp_path / "clip.mp4")
        frames, sound, rate = read_clip(tmp_path / "clip.mp4")
        assert (frames.shape, len(sound), rate) == ((22, 64, 64, 3), 2, 32_000)
        assert Record.read(tmp_path / "clip.mp4").request["seed"] == 42 + variant
    assert curl(f"/v1/videos/{video['id']}/content", "-r", "4-7") == b"ftyp"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_openai_client(server, media):
    videos = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0).videos
    video = videos.create_and_poll(
        prompt="A kite", input_reference=media / "wide.png", seconds="0.9", size="96x64", poll_interval_ms=100
    )
    assert (video.status, video.size, video.prompt) == ("completed", "96x64", "A kite")
    assert videos.download_content(video.id).content == Path(video.file_path).read_bytes()
    assert videos.download_content(video.id, variant="thumbnail").content[:2] == b"\xff\xd8"

    extra = {"task": "t2va", "target": {"aspect_ratio": "1:1", "duration_seconds": 1}, "num_inference_steps": 1000}
    endless = videos.create(prompt="5", extra_body=extra)
    assert [found.id for found in videos.list(limit=1)][:2] == [endless.id, video.id]
    under_way(server, endless.id)
    assert videos.delete(endless.id).deleted
    assert videos.delete(video.id).deleted
    assert not Path(video.file_path).parent.exists()
    with pytest.raises(openai.NotFoundError):
        videos.retrieve(endless.id)
    with pytest.raises(openai.BadRequestError, match="at most 15 s"):
        videos.create(prompt="A kite", seconds="20")


def test_gradio_client(server, media):
    client = gradio_client.Client(server.url, auth=("anyone", KEY), verbose=False, analytics_enabled=False)
    client.output_dir = str(server.log.parent)
    first = gradio_client.handle_file(media / "tall 猫.jpg")
    clip = client.predict("A kite", first_frame=first, seconds=0.9, seed=3, sampler="er_sde", api_name="/generate")
    record = Record.read(clip)
    assert record.settings["sampler"] == "er_sde"
    assert (record.width, record.height, record.request["seed"]) == (96, 160, 3)
    assert "integrated_multimodal_description" in client.predict("A kite", api_name="/expand")
    with pytest.raises(AppError, match=r"notes\.png: this is not a picture"):
        client.predict("A kite", references=[gradio_client.handle_file(media / "notes.png")], api_name="/generate")
    client.close()


def test_gradios_routes_reach_no_url_and_no_file(server, media):
    def generate(path):
        file = {"path": str(path), "meta": {"_type": "gradio.FileData"}}
        data = ["A kite", file, None, None, 0.9, "auto", "exact", None, None, None]
        return server.http.post("/gradio_api/call/generate", json={"data": data})

    def outcome(path):
        return server.http.get(f"/gradio_api/call/generate/{generate(path).json()['event_id']}").text

    address, jobs = f"{server.url}/health", server.http.get("/v1/videos").json()
    assert "no URLs" in refusal(generate(address), 403)
    for route in (f"file={address}", f"proxy={address}", f"file/{address}"):
        assert "no such route" in refusal(server.http.get(f"/gradio_api/{route}"), 404)
    for private in (media / "wide.png", server.outputs / "jobs.sqlite"):
        assert server.http.get(f"/gradio_api/file={private}").status_code == 403
        assert "event: error" in outcome(private)
    assert server.http.get("/v1/videos").json() == jobs
    (uploaded,) = server.http.post("/gradio_api/upload", files={"files": (media / "wide.png").read_bytes()}).json()
    assert "event: complete" in outcome(uploaded)
    for route in ("/config", "/studio/state", "/studio/static/studio.js", "/gradio_api/info"):
        assert server.http.get(route).is_success
        assert httpx.get(server.url + route, trust_env=False).status_code == 401


def planned_and_made(server, route, **fields):
    """The finished job, once its dry run has been found to have told the truth."""
    plan = server.http.post(route, json=fields | {"dry_run": True}).raise_for_status().json()
    video = server.ended(server.http.post(route, json=fields).raise_for_status().json()["id"])
    assert video["error"] is None
    assert plan["used"].items() <= video["used"].items()
    frames = read_clip(video["file_path"])[0]
    assert (plan["size"], float(plan["seconds"])) == ("{2}x{1}".format(*frames.shape), round(len(frames) / 24, 3))
    return video


def latents(video):
    return Latents.load(Path(video["file_path"]).with_suffix(".latents.safetensors"))


def test_a_take_is_edited_extended_upscaled_and_exported(server):
    source = server.ended(submit(server, SHORT | {"seconds": 1.6, "first_frame": "wide.png"}))
    route = f"/v1/videos/{source['id']}"
    edited = planned_and_made(server, f"{route}/edit", during="0.8-1.2", strength=0.5)
    assert (edited["used"]["picture"], edited["used"]["steps"]) == ([0.75, 1.25], 1)
    assert (latents(edited).video != latents(source).video).any((0, 2, 3)).nonzero()[:, 0].tolist() == [6, 7, 8]
    assert latents(edited).record.request["first_frame"] == latents(source).record.request["first_frame"]
    assert planned_and_made(server, f"{route}/upscale", short_edge=96)["used"]["upscaler"] == "pixels"

    archive = zipfile.ZipFile(io.BytesIO(server.http.get(f"{route}/export?format=zip").raise_for_status().content))
    assert (len(archive.namelist()), archive.namelist()[-1]) == (39 + 1, "sound.wav")
    last = Image.open(io.BytesIO(content(server, source["id"], variant="last_frame")))  # it has not been through H.264
    assert np.array_equal(Image.open(archive.open("frame_000038.png")), last)

    blocker = submit(server, ENDLESS)
    queued = server.http.post(f"{route}/extend", json={"seconds": 0.7}).raise_for_status().json()
    before = latents(source).video
    server.http.delete(route).raise_for_status()
    server.http.delete(f"/v1/videos/{blocker}")
    longer = server.ended(queued["id"])
    assert (longer["used"], longer["made_from"]) == (queued["used"], {"id": source["id"], "take": 0})
    assert latents(longer).video[:, : before.shape[1]].equal(before)


def test_uploads_are_changed_and_their_records_name_no_path(server, media, tmp_path):
    forged = write_take(
        tmp_path / "forged.mp4",
        {"prompt": "A kite", "seconds": 1.25, "first_frame": str(media / "wide.png")},
        frames=30,
    )
    video = planned_and_made(server, "/v1/videos/edits", video=data_uri(forged))
    assert Record.read(video["file_path"]).request["first_frame"] is None
    assert any("without its first frame" in line for line in video["warnings"])
    longer = planned_and_made(server, "/v1/videos/extensions", video="walk.mp4", prompt="A kite", seconds=0.7)
    again = planned_and_made(server, f"/v1/videos/{longer['id']}/edit", during="2.5-end", context=0, keep="sound")
    heard = (latents(each).own_sound.samples[:, :70_000] for each in (longer, again))
    assert np.array_equal(*heard)  # the upload's sound has not been through AAC again


def test_a_story_is_filmed_one_shot_is_made_again_and_its_file_runs(server, tmp_path):
    shots = [{"prompt": "A red circle", "seconds": 0.9, "guides": ["wide.png@0"]}, {"prompt": "A blue square"}]
    shots[1] |= {"seconds": 0.7, "join": "continue"}
    film = planned_and_made(server, "/v1/stories", shots=shots, short_edge=32, sound="voice.wav")
    windows = Path(film["file_path"]).parents[2] / "h3-windows"
    first = {path: path.stat().st_mtime_ns for path in windows.iterdir()}
    again = planned_and_made(server, f"/v1/videos/{film['id']}/reshoot", shot=2)
    assert (len(first), len(list(windows.iterdir()))) == (2, 3)
    assert all(path.stat().st_mtime_ns == written for path, written in first.items())
    assert (latents(film).video != latents(again).video).any((0, 2, 3)).tolist() == [False] * 7 + [True] * 5

    saved = server.http.get(f"/v1/videos/{again['id']}/story?format=zip").raise_for_status().content
    zipfile.ZipFile(io.BytesIO(saved)).extractall(tmp_path)
    alone = Pipeline.from_pretrained("demo", device="cpu", steps=2).story(tmp_path / "story.toml")
    np.testing.assert_allclose(alone.latents.video, latents(again).video, atol=1e-3)


def test_only_loopback_is_listened_on_and_the_server_has_no_torch(server):
    connections = [connection for process in server.family() for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}
    loaded = [any("libtorch" in part.path for part in process.memory_maps()) for process in server.family()]
    assert loaded == [process in server.ranks() for process in server.family()]
    assert sum(loaded) == 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, for a certificate")
@pytest.mark.parametrize("keeps_host", [True, False])
def test_signing_in_behind_a_tls_proxy(server, tmp_path, keeps_host):
    link = f"/v1/videos/{(job_id := submit(server, SHORT))}/content"
    clip = content(server, job_id)
    with (
        tls_proxy(server.port, tmp_path, keeps_host=keeps_host) as (url, trust),
        httpx.Client(base_url=url, verify=trust, trust_env=False, follow_redirects=True) as browser,
    ):
        browser.headers.update({"Accept": "text/html", "Origin": url})
        page = browser.get(link)
        assert str(page.url).startswith(f"{url}/login?")
        signed_in = browser.post(page.url, data={"password": KEY})
        assert (signed_in.url, signed_in.content) == (url + link, clip)
        assert [cookie.secure for cookie in browser.cookies.jar] == [True]
        assert browser.get(f"/v1/videos/{job_id}").json()["url"] == url + link
        assert browser.get("/config").json()["root"] == url  # where the page sends its calls
        assert browser.post("/logout").url == f"{url}/login"
        assert browser.get(link).url == page.url


def test_a_lora_changes_its_own_job_only(server):
    jobs = [server.ended(submit(server, SHORT | {"loras": loras})) for loras in ([], ["ink:0.5"], [])]
    plain, adapted, after = (read_clip(job["file_path"])[0] for job in jobs)
    assert np.array_equal(plain, after)
    assert not np.array_equal(plain, adapted)


def test_a_small_soak(server):
    result = soak(server, clients=7, jobs_each=2)
    assert result.faults == []
    assert (result.outcomes, result.refused) == ({"completed": 8, "cancelled": 4, "deleted": 2}, 7)


def test_a_killed_rank_fails_one_job(server):
    doomed, waiting, ranks = submit(server, ENDLESS), submit(server, SHORT), server.ranks()
    under_way(server, doomed)
    ranks[1].kill()
    assert server.ended(doomed)["error"]["message"].startswith("Worker 1 died")
    assert content(server, waiting)
    assert gone(ranks)


def test_a_killed_server_leaves_no_rank_and_loses_no_job_even_on_a_desktop(server, desktop):
    finished = submit(server, SHORT)
    clip = content(server, finished)
    running, waiting = submit(server, SHORT | {"steps": 10, "n": 3}), submit(server, SHORT)
    server.until(lambda: server.video(running)["url"])
    family = server.family()
    server.process.kill()
    server.process.wait()
    first_take = (server.outputs / "clips" / running / "0.mp4").stat()
    assert not (server.outputs / "clips" / waiting).exists()

    server.start("--gpus", "1")
    server.until(lambda: gone(family), seconds=20)
    assert content(server, finished) == clip
    assert content(server, waiting)
    assert len({content(server, running, variant=take) for take in range(3)}) == 3
    assert (server.outputs / "clips" / running / "0.mp4").stat().st_mtime_ns == first_take.st_mtime_ns
    assert server.http.get("/").is_success
    assert not server.ranks()[0].net_connections("all")
    assert "Traceback" not in server.log.read_text()
