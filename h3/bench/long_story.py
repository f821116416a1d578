"""`h3 story` for 30 seconds and 5 minutes, with the demo model on a CPU: memory, time, and a kill half way."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import av

from h3.core.geometry import FPS

_PROMPT = "A red ball bounces to the right with a low tone"
_STEPS = 2  # nothing measured here depends on the count


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start_up = _story(folder / "least.mp4", 0.5)["processor, s"]
        short, long = _story(folder / "short.mp4", 30), _story(folder / "long.mp4", 300)
        killed = _start(folder / "killed.mp4", 300)
        while _windows(folder / "killed.mp4") < long["windows"] // 2 and killed.poll() is None:
            time.sleep(0.05)
        killed.kill()
        killed.wait()
        done = _windows(folder / "killed.mp4")
        resumed = _story(folder / "killed.mp4", 300)
    pace = [(film["processor, s"] - start_up) / film["frames"] for film in (short, long)]
    return {
        "30 s": short,
        "5 minutes": long,
        "start-up, processor s": start_up,
        "peak memory, long over short": long["peak MiB"] / short["peak MiB"],
        "time for each frame, long over short": pace[1] / pace[0],
        "windows finished at the kill": done,
        "the rerun gives the same bytes": resumed["sha256"] == long["sha256"],
    }


def _start(output: Path, seconds: float) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "h3", "story", "--prompt", _PROMPT, "--seconds", str(seconds), "--seed", "0"]
    command += ["--model", "demo", "--device", "cpu", "--steps", str(_STEPS), "-o", str(output)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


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
