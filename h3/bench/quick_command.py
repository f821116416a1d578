"""`h3 generate --preset quick` at Std, as a new process, on full-size files of random weights in the page cache."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from h3.bench.full_files import write_model
from h3.bench.workloads import TEXT_ROWS


def run() -> dict[str, Any]:
    """A run of two steps goes first, so that the kernels are in their cache, as from a user's second clip on."""
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "model"))
        command = [sys.executable, "-m", "h3", "generate", "a" * TEXT_ROWS, "--model", str(model), "--preset", "quick"]
        command += ["--seed", "0", "-o", str(Path(folder, "clip.mp4"))]
        subprocess.run([*command, "--steps", "2"], check=True, capture_output=True)
        start = time.perf_counter()
        log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        total = time.perf_counter() - start
    stages = {stage: float(seconds) for stage, seconds in re.findall(r"^(\w+): .* in ([\d.]+) s$", log, re.MULTILINE)}
    return {
        "job": next(line for line in log.splitlines() if line.startswith("t2va")),
        "stages, s": stages,
        "prepare, denoise and decode to MP4, s": sum(stages[stage] for stage in ("prepare", "denoise", "decode")),
        "the whole command, s": total,
    }
