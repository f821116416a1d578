"""`turbo4` from conditioning to the MP4: 4 forwards with a rank-128 LoRA, 8 bits and sparse attention."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from h3.bench.baseline import their_decoder
from h3.bench.full_files import write_model, write_turbo
from h3.bench.full_size import FullSize, RepeatedTensors
from h3.bench.gpu_timing import reset_peak, seconds
from h3.bench.timed import time_diffusers
from h3.bench.watched import watched_clip
from h3.bench.workloads import TEXT_ROWS, Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.models.dit import names
from h3.pipeline import Pipeline
from h3.request import Request
from h3.stages.residency import Models

REQUEST = Request(prompt="a" * TEXT_ROWS, seed=0)


def run() -> dict[str, Any]:
    figures, baseline = ours(), theirs()
    speed_up = baseline["4 forwards and the decode, s"] / figures["turbo4"]["in all, s"]
    return figures | {"diffusers": baseline, "speed-up": speed_up}


def ours() -> dict[str, Any]:
    """A short clip goes first: it encodes the prompt, loads the weights, tabulates AdaLN and compiles the kernels."""
    reset_peak()
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline.from_pretrained(write_model(Path(folder)), "turbo4")
        request = REQUEST.replace(loras=write_turbo(Path(folder), DitConfig()))
        first = pipeline.generate(request.replace(seconds=0.9))
        return {"the short clip's stages, s": first.timings, "turbo4": watched_clip(pipeline, request)}


def theirs() -> dict[str, float]:
    """At its best: the LoRA merged, so that it costs nothing, and no charge for the sound or the MP4."""
    config, cpu = DitConfig(), torch.device("cpu")
    vae = Models(FullSize(), cpu, load_settings()).wanted("vae").shapes
    tensors = RepeatedTensors(names.wanted(config).shapes, torch.bfloat16, period=1, home="cuda")
    work = Workload.of(standard_layout(), config, torch.device("cuda"))
    forward = time_diffusers(config, tensors, work, repeats=1).figures["seconds"]
    decode = their_decoder(
        FullSize().part("vae"), RepeatedTensors(vae, torch.float32, period=1, home="cuda"), torch.float16
    )
    latents = torch.randn(24, 37, 48, 84, generator=torch.Generator().manual_seed(0))
    decode(latents[:, :7, :16, :16])
    video = seconds(lambda: decode(latents), repeats=1, warmups=0)
    return {"a forward, s": forward, "the video decode, s": video, "4 forwards and the decode, s": 4 * forward + video}
