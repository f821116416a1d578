"""Downloading, with the real Hub client against a Hub of our own on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from huggingface_hub import constants

import h3

REPO = "someone/small-h3"
REQUEST = h3.Request(prompt="A red fox", seconds=1, steps=1, seed=0)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        name = path.partition("/resolve/")[2].partition("/")[2]
        if "/tree/" in path:
            listing = [{"type": "file", "path": n, "size": len(b), "oid": digest(b)} for n, b in hub.files.items()]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": REPO, "sha": hub.sha, "siblings": [{"rfilename": n} for n in hub.files]}).encode()
        elif name in hub.files and name not in hub.broken:
            body = hub.files[name]
        else:
            return self.send_error(404)
        self.send_response(200)
        for header, value in (("Content-Length", len(body)), ("ETag", digest(body)), ("X-Repo-Commit", hub.sha)):
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            hub.fetched.append(name)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def digest(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture
def hub(checkpoint, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {str(p.relative_to(checkpoint)): p.read_bytes() for p in checkpoint.rglob("*") if p.is_file()}
    server.files["FL2VA/transformer/model.safetensors"] = b"the original packaging"
    server.fetched, server.broken, server.sha = [], set(), "c" * 40
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def generate(model=REPO, **options):
    return h3.Pipeline.from_pretrained(model, device="cpu").generate(REQUEST, **options)


def weights(names):
    return [name for name in names if name.endswith(".safetensors")]


def test_only_what_the_task_needs_is_fetched_and_only_once(hub, checkpoint):
    seen = []
    assert np.array_equal(generate(on_progress=seen.append).frames, generate(checkpoint).frames)
    fetched = weights(hub.fetched)
    assert {name.split("/")[0] for name in fetched} == {"text_encoder", "transformer", "vae", "audio_vae"}
    last = [progress for progress in seen if progress.stage == "download"][-1]
    assert last.done == last.total == sum(len(hub.files[name]) for name in fetched)
    generate()
    assert weights(hub.fetched) == fetched


def test_a_full_disk_is_found_before_the_first_byte(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(h3.CheckpointError, match=r"GiB free.*HF_HOME"):
        generate()
    assert weights(hub.fetched) == []


def test_a_failed_or_cancelled_download_is_taken_up_again(hub):
    hub.broken = {next(name for name in weights(hub.files) if name.startswith("vae/"))}
    with pytest.raises(h3.CheckpointError, match=f"Downloading {REPO} failed"):
        generate()
    hub.broken = set()
    with pytest.raises(h3.Cancelled, match="download"):
        generate(cancel=SimpleNamespace(is_set=lambda: len(weights(hub.fetched)) > 2))
    assert len(generate().frames) == 39
    assert len(weights(hub.fetched)) == len(set(weights(hub.fetched))) + 1  # the file that the cancel cut short


def test_a_new_commit_needs_no_room_for_the_files_that_it_left_alone(hub, monkeypatch):
    generate()
    fetched, hub.sha = weights(hub.fetched), "d" * 40
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    assert len(generate().frames) == 39
    assert weights(hub.fetched) == fetched
