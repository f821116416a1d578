"""An extension and an upscale of a Std clip under `turbo4`, at full size with random weights."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    with first_take() as (pipeline, _, source):
        upscale = partial(pipeline.upscale, source, upscaler=write_upscaler(source.parent))
        return {
            "an upscale to 1440p": timed_change(source, upscale),
            "an extension by 30 s": timed_change(source, partial(pipeline.extend, source, seconds=30, seed=1)),
        }


@contextmanager
def first_take() -> Iterator[tuple[Pipeline, Request, Path]]:
    """A clip with its latents beside it. Making it loads the weights and compiles the kernels."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pipeline = Pipeline.from_pretrained(write_model(folder / "model"), "turbo4")
        request = Request(prompt="a" * TEXT_ROWS, seed=0, loras=write_turbo(folder, DitConfig()))
        pipeline.generate(request, output=folder / "source.mp4", keep_latents=True)
        yield pipeline, request, folder / "source.mp4"


def timed_change(source: Path, work: Callable[..., Clip]) -> dict[str, Any]:
    steps, last = [], [0.0]

    def watch(progress: Progress) -> None:
        if progress.stage == "denoise":
            steps.extend([progress.elapsed - last[0]] if progress.done else [])
            last[0] = progress.elapsed

    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    clip = work(output=source.with_stem("changed"), on_progress=watch)
    return {
        "clip": f"{clip.record.width}x{clip.record.height}, {clip.record.frames} frames",
        "in all, s": time.perf_counter() - start,
        "stages, s": clip.timings,
        "steps, s": [round(step, 3) for step in steps],
        "peak GiB": peak_gib(),
    }
