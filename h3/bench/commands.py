"""`turbo4` at Std as a user waits for it: whole commands and server jobs, on random weights in the page cache.

With H3_BASELINE set to the folder of another checkout of h3, that is timed too.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from h3.bench.full_files import write_model, write_turbo
from h3.bench.serve_process import Server
from h3.bench.timed_command import new_prompt, time_command
from h3.checkpoint.model_configs import DitConfig
from h3.media import Mp4Writer

_WIDTH, _HEIGHT, _FRAMES = 1344, 768, 124
_TURBO = ("--preset", "turbo4")
_POLL = 0.03  # seconds


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        model, loras = write_model(Path(name, "model")), write_turbo(Path(name, "loras"), DitConfig()).parent
        flags = ["--model", str(model), "--lora-dir", str(loras)]
        trees = {"this checkout": None} | ({"the baseline": Path(tree)} if (tree := os.getenv("H3_BASELINE")) else {})
        return {
            label: generating(flags, tree) | serving(flags, tree) | encoding(flags, tree)
            for label, tree in trees.items()
        }


def generating(flags: list[str], tree: Path | None) -> dict[str, Any]:
    """The first run fills the caches of kernels and AdaLN tables. The second has another prompt."""
    names = ("h3 generate, the first time", "h3 generate")
    return {name: time_command([new_prompt(), *_TURBO, *flags], tree) for name in names}


def serving(flags: list[str], tree: Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name, Server(Path(name), *_TURBO, model=flags, tree=tree) as server:
        server.ready()
        return time_jobs(server)


def time_jobs(server: Server) -> dict[str, Any]:
    """From sending each job until the server says that it is complete. The first, a short one, loads the weights."""
    first = new_prompt()
    bodies: dict[str, dict[str, Any]] = {
        "the server's first job, of 0.9 s": {"prompt": first, "seconds": 0.9},
        "the same prompt again": {"prompt": first},
        "a new prompt": {"prompt": new_prompt()},
    }
    return {name: time_job(server, body) for name, body in bodies.items()}


def time_job(server: Server, body: dict[str, Any]) -> dict[str, Any]:
    """A stage lasts until the server names the next."""
    start = last = time.perf_counter()
    stages: dict[str, float] = {}
    video = server.http.post("/v1/videos", json=body).raise_for_status().json()
    while not video["completed_at"]:
        time.sleep(_POLL)
        stage, video, now = video.get("stage") or "none", server.video(video["id"]), time.perf_counter()
        stages[stage], last = stages.get(stage, 0.0) + now - last, now
    if video["error"]:
        raise RuntimeError(video["error"]["message"])
    return {"in all, s": last - start, "stages, s": stages}


def encoding(flags: list[str], tree: Path | None) -> dict[str, Any]:
    """Each is a new process with new media, which is stopped once it has encoded them."""
    with tempfile.TemporaryDirectory() as folder:
        cases = {"encoding with a keyframe": ["--first-frame", write_picture(Path(folder, "first.png"))]}
        picture, video = write_picture(Path(folder, "picture.png")), write_video(Path(folder, "video.mp4"))
        cases["encoding with a picture and a video"] = ["--ref", picture, "--ref", video]
        return {
            name: time_command([new_prompt(), "--preset", "fast", *flags, *media], tree, until="encode")
            for name, media in cases.items()
        }


def write_picture(path: Path) -> str:
    Image.fromarray(_scene()).save(path)
    return str(path)


def write_video(path: Path) -> str:
    """Five seconds of a pan, with sound."""
    scene, hum = _scene(), np.tile(0.2 * np.sin(np.arange(166_000) / 20), (2, 1))
    with Mp4Writer(path, width=_WIDTH, height=_HEIGHT, frames=_FRAMES, audio=hum, preset="ultrafast") as writer:
        for frame in range(_FRAMES):
            writer.write(np.roll(scene, 4 * frame, 1)[None])
    return str(path)


def _scene() -> np.ndarray:
    """Never the same twice, so that no cache has it."""
    coarse = np.random.default_rng().integers(0, 256, (12, 21, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((_WIDTH, _HEIGHT)))
