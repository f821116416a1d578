"""Whole Std clips on 2, 4 and 8 of this host's GPUs, sequential and pipelined, at full size with random weights."""

import hashlib
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from h3.bench.full_files import write_model
from h3.bench.ulysses_share import DEGREES, FORWARDS
from h3.bench.workloads import TEXT_ROWS
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.parallel import World
from h3.parallel.launch import launch
from h3.pipeline import Pipeline
from h3.request import Request


def run() -> dict[str, Any]:
    degrees = [u for u in DEGREES if u <= torch.cuda.device_count()]
    if not degrees:
        raise InputError("The ulysses-node benchmark needs two or more GPUs. With one, run `h3 bench ulysses`.")
    request = Request(prompt="a" * TEXT_ROWS, steps=FORWARDS, seed=0)
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder))
        return {
            f"{u} GPUs, {preset}": launch(partial(clips, model, preset, request), gpus=u)
            for u in degrees
            for preset in ("exact", "fast")
        }


def clips(model: Path, preset: str, request: Request, world: World) -> dict[str, Any]:
    """From the prompt to the MP4, after a short clip has loaded the weights and compiled the kernels."""
    settings = load_settings(preset)
    pipeline = Pipeline.from_pretrained(model, settings, world=world)
    figures, digests = {}, set()
    for name, groups in (("sequential", 0), ("pipelined", "auto")):
        pipeline.settings = load_settings(settings, parallel={"groups": groups})
        pipeline.generate(request.replace(prompt="Another prompt, so that the timed one is encoded.", steps=2))
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            clip = pipeline.generate(request, output=Path(folder, "clip.mp4"))
            figures[name] = {"in all, s": time.perf_counter() - start, "stages, s": clip.timings}
        digests.add(hashlib.sha256(clip.frames.tobytes() + clip.audio.tobytes()).digest())
    if len(digests) > 1:
        raise AssertionError("The pipelined clip differs from the sequential one.")
    return figures
