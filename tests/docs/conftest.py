import logging
import os
import signal
import time
from contextlib import ExitStack
from functools import cached_property

import httpx
import PIL.Image
import pytest
import torch

import h3
from h3.config.attention_settings import AttentionSettings
from h3.core.layout import build_layout
from tests.docs import stand_ins
from tests.docs.reader import Reader
from tests.expansion import server as chat
from tests.support import packagings
from tests.support.samples import frames, stereo


class Given:
    """What the examples take for granted. Each part is made when one first needs it."""

    def __init__(self, folder, stack, ports, comfy, chat_url):
        self._folder, self._stack, self._ports, self.comfy, self.chat_url = folder, stack, ports, comfy, chat_url
        layout = build_layout(torch.zeros(3).long(), (), (2, 2, 2), 4)
        self.names = {
            "h3": lambda: h3,
            "PIL": lambda: PIL,
            "torch": lambda: torch,
            "pipe": lambda: h3.Pipeline.from_pretrained("demo"),
            "clip": lambda: self._clip,
            "frames": lambda: frames(60, 48, 32),
            "samples": lambda: stereo(90_000),
            "settings": AttentionSettings,
            "layout": lambda: layout,
            "device": lambda: torch.device("cpu"),
            **dict.fromkeys("qkv", lambda: torch.ones(layout.rows, 2, 128, dtype=torch.bfloat16)),
        }

    @cached_property
    def _clip(self):
        request = h3.Request(prompt="A red ball bounces", seed=0)
        return h3.Pipeline.from_pretrained("demo").generate(request, output=self._folder / "own.mp4", keep_latents=True)

    def clip_file(self):
        return self._clip and self._folder / "own.mp4"

    @cached_property
    def address(self):
        self._ports.add(port := self._stack.enter_context(stand_ins.server(self._folder / "served")))
        return f"http://127.0.0.1:{port}"

    @cached_property
    def _client(self):
        key = {"Authorization": f"Bearer {stand_ins.KEY}"}
        return self._stack.enter_context(httpx.Client(base_url=self.address, headers=key, timeout=60))

    @cached_property
    def job_id(self):
        return self.wait_for(self._client.post("/v1/videos", json={"prompt": "A red ball bounces"}).json()["id"])

    def wait_for(self, job_id):
        while (job := self._client.get(f"/v1/videos/{job_id}").json())["status"] in ("queued", "in_progress"):
            time.sleep(0.1)
        assert job["status"] == "completed", job
        return job_id


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    terminate, level = signal.getsignal(signal.SIGTERM), logging.getLogger("h3").level  # commands set both
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("H3_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        hub_port, comfy = stack.enter_context(stand_ins.hub_of_demos(patch, folder))
        language_model = stack.enter_context(chat.serve())
        language_model.script = [chat.GOOD]
        stand_ins.only_our_servers(patch, ports := {hub_port, language_model.server_port})
        stand_ins.one_rank(patch)
        patch.setattr("h3.serve.app.run", stand_ins.open_and_close)
        dit = packagings.original_dit(folder / "demo")
        packagings.write_gguf(dit, comfy.parents[1] / "minimax_h3_fl2va_pruned-Q4_K.gguf", {})
        yield Given(folder, stack, ports, comfy, language_model.url)
    signal.signal(signal.SIGTERM, terminate)
    logging.getLogger("h3").setLevel(level)


@pytest.fixture
def reader(given, tmp_path, monkeypatch):
    """At home, in a folder that has only ComfyUI's files and a folder for LoRAs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ComfyUI").symlink_to(given.comfy.parent)
    for path in given.comfy.parents[1].glob("*.gguf"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "loras").mkdir()
    return Reader(given)
