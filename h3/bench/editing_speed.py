"""A retake, an extension and an upscale of a Std clip under `turbo4`, at full size with random weights."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from h3.bench.full_files import write_model, write_turbo, write_upscaler
from h3.bench.gpu_timing import peak_gib
from h3.bench.workloads import TEXT_ROWS
from h3.checkpoint.model_configs import DitConfig
from h3.clip import Clip
from h3.events import Progress
from h3.pipeline import Pipeline
from h3.request import Request


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pipeline = Pipeline.from_pretrained(write_model(folder / "model"), "turbo4")
        request = Request(prompt="a" * TEXT_ROWS, seed=0, loras=write_turbo(folder, DitConfig()))
        source, upscaler = folder / "source.mp4", write_upscaler(folder)
        pipeline.generate(request, output=source, keep_latents=True)  # loads the weights and compiles the kernels
        works: dict[str, Callable[..., Clip]] = {
            "a plain clip": partial(pipeline.generate, request),
            "a retake of 2 to 3.5 s": partial(pipeline.edit, source, during=(2, 3.5), seed=1),
            "the same with context = 0.5": partial(pipeline.edit, source, during=(2, 3.5), context=0.5, seed=1),
            "an upscale to 1440p": partial(pipeline.upscale, source, upscaler=upscaler),
            "an extension by 30 s": partial(pipeline.extend, source, seconds=30, seed=1),
        }
        figures = {name: _timed(work, folder / "out.mp4") for name, work in works.items()}
    plain, retake = (sum(figures[name]["steps, s"]) for name in list(works)[:2])
    return figures | {"a retake's forwards over a plain clip's": retake / plain}


def _timed(work: Callable[..., Clip], output: Path) -> dict[str, Any]:
    steps, last = [], [0.0]

    def watch(progress: Progress) -> None:
        if progress.stage == "denoise":
            steps.extend([progress.elapsed - last[0]] if progress.done else [])
            last[0] = progress.elapsed

    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    clip = work(output=output, on_progress=watch)
    return {
        "clip": f"{clip.record.width}x{clip.record.height}, {clip.record.frames} frames",
        "in all, s": time.perf_counter() - start,
        "stages, s": clip.timings,
        "steps, s": [round(step, 3) for step in steps],
        "peak GiB": peak_gib(),
    }
