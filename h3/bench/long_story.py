"""`h3 story` from 30 seconds to 5 minutes, with the demo model on a CPU: memory, time, and a kill half way."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import av

from h3.core.geometry import FPS, Geometry
from h3.editing.film_plan import windows_after

_PROMPT = "A red ball bounces to the right with a low tone"
_STEPS = 2  # nothing measured here depends on the count
_SECONDS = (30, 150, 300)


def run() -> dict[str, Any]:
    """The films are made side by side. Each has one thread, so that its processor time holds no waiting for others."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        resuming = pool.submit(_killed_half_way, Path(name, "killed.mp4"), _SECONDS[-1])
        films = list(pool.map(lambda seconds: _story(Path(name, f"{seconds}.mp4"), seconds), _SECONDS))
        done, resumed = resuming.result()
    paces = [(b["processor, s"] - a["processor, s"]) / (b["frames"] - a["frames"]) for a, b in pairwise(films)]
    return {f"{seconds} s": film for seconds, film in zip(_SECONDS, films, strict=True)} | {
        "peak memory, longest over shortest": films[-1]["peak MiB"] / films[0]["peak MiB"],
        "processor ms for each frame more than the film before": [round(1000 * pace, 1) for pace in paces],
        "windows finished at the kill": done,
        "the rerun gives the same bytes": resumed["sha256"] == films[-1]["sha256"],
    }


def _killed_half_way(output: Path, seconds: float) -> tuple[int, dict[str, Any]]:
    """The windows that were finished by then, and the film that running the command again makes."""
    geometry = Geometry()
    half = len(windows_after(0, round(seconds * FPS) // geometry.chunk_frames, geometry)) // 2
    process = _start(output, seconds)
    while _windows(output) < half and process.poll() is None:
        time.sleep(0.05)
    process.kill()
    process.wait()
    return _windows(output), _story(output, seconds)


def _start(output: Path, seconds: float) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "h3", "story", "--prompt", _PROMPT, "--seconds", str(seconds), "--seed", "0"]
    command += ["--model", "demo", "--device", "cpu", "--steps", str(_STEPS), "-o", str(output)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=one_thread, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _windows(output: Path) -> int:
    return len(list(output.with_suffix(".windows").glob("*.safetensors")))


def _story(output: Path, seconds: float) -> dict[str, Any]:
    _, status, usage = os.wait4(_start(output, seconds).pid, 0)
    if status:
        raise RuntimeError(f"The story of {seconds} s failed with status {status}.")
    with av.open(output) as file:
        frames, sound = file.streams.video[0].frames, file.streams.audio[0]
        assert sound.duration and sound.time_base
        heard = float(sound.duration * sound.time_base)
    return {
        "frames": frames,
        "windows": _windows(output),
        "the sound's end less the picture's, frames": heard * FPS - frames,
        "peak MiB": usage.ru_maxrss / 1024,
        "processor, s": usage.ru_utime + usage.ru_stime,
        "sha256": hashlib.sha256(output.read_bytes()).hexdigest(),
    }
