"""From a prompt to an MP4 at full size, from files of random weights in the page cache."""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from h3.bench import decode_speed
from h3.bench.full_files import write_model
from h3.bench.full_size import dit_tensors
from h3.bench.gpu_timing import peak_gib, reset_peak
from h3.bench.timed import time_diffusers
from h3.bench.workloads import TEXT_ROWS, Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.pipeline import Pipeline
from h3.request import Request

_STEPS = 50


def run() -> dict[str, Any]:
    config, video = DitConfig(), decode_speed.run()
    work = Workload.of(standard_layout(), config, torch.device("cuda"))
    forward = time_diffusers(config, dit_tensors(config), work, repeats=2).figures["seconds"]
    theirs = _STEPS * forward + video["diffusers, s"]
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder))
        exact, fast = one_clip(model, "exact", 2), one_clip(model, "fast", _STEPS)
    # diffusers is charged for neither loading, the prompt, the sound nor the MP4; we are for the last two.
    ours = sum(fast["stages, s"][stage] for stage in ("prepare", "denoise", "decode"))
    return {
        "video decode": video,
        "exact, 2 steps": exact,
        f"fast, {_STEPS} steps": fast,
        "diffusers: a forward, s": forward,
        f"diffusers: {_STEPS} forwards and the video decode, scaled up, s": theirs,
        "fast: prepare, denoise and decode to MP4, s": ours,
        "speed-up": theirs / ours,
    }


def one_clip(model: Path, preset: str, steps: int) -> dict[str, Any]:
    reset_peak()
    pipeline = Pipeline.from_pretrained(model, preset)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        clip = pipeline.generate(Request(prompt="a" * TEXT_ROWS, steps=steps, seed=0), output=Path(folder, "clip.mp4"))
        total = time.perf_counter() - start
    return {
        "clip": f"{clip.record.width}x{clip.record.height}, {len(clip.frames)} frames, {clip.record.attention}",
        "stages, s": clip.timings,
        "in all, s": total,
        "peak GiB": peak_gib(),
        "reserved GiB": torch.cuda.max_memory_reserved() / 2**30,
        "warnings": clip.warnings,
    }
