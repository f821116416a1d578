"""The video VAE's decode of a Std clip, exact and in 8 bits, beside diffusers'."""

import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from h3.bench.baseline import their_decoder
from h3.bench.full_size import FullSize
from h3.bench.gpu_timing import peak_gib, reset_peak, seconds
from h3.bench.seeded import SeededTensors
from h3.checkpoint.tensors import Tensors
from h3.core.geometry import FPS
from h3.kernels.block import choose_kernels
from h3.media.mp4 import Mp4Writer
from h3.models.encoders.video_vae import VideoVae

_STD = (24, 37, 48, 84)  # latents of 124 frames at 1344x768
_ONE_CHUNK = 7  # latent frames: enough to compile every kernel


def run() -> dict[str, Any]:
    device, config = torch.device("cuda"), FullSize().part("vae")
    vae = VideoVae(config, choose_kernels("auto", device), device, torch.float16)
    tensors = SeededTensors(vae.wanted.shapes, device)
    latents = torch.randn(_STD, generator=torch.Generator().manual_seed(0))
    theirs, expected = _diffusers(config, tensors, latents)
    exact, frames = measure_decode(vae, tensors, latents)
    vae.set_decoder_bits(8)
    eight_bit, rough = measure_decode(vae, tensors, latents)
    difference = np.abs(frames.astype(np.int16) - expected)
    return {
        "diffusers, s": theirs,
        "speed-up": theirs / exact["frames, s"],
        "largest difference, levels": int(difference.max()),
        "mean difference, levels": float(difference.mean()),
        "exact": exact,
        "8-bit": eight_bit | {"PSNR against exact, dB": _psnr(frames, rough)},
    }


def _psnr(frames: np.ndarray, others: np.ndarray) -> float:
    squares = np.mean([np.square(a.astype(np.float32) - b).mean() for a, b in zip(frames, others, strict=True)])
    return 10 * math.log10(255**2 / squares)


def measure_decode(vae: VideoVae, tensors: Tensors, latents: Tensor) -> tuple[dict[str, float], np.ndarray]:
    """Once to frames on the host, and once to an MP4. Random weights give noise, which is x264's slowest case."""
    reset_peak()
    list(vae.decode(latents[:, :_ONE_CHUNK], tensors))
    runs: list[np.ndarray] = []
    alone = seconds(lambda: runs.extend(vae.decode(latents, tensors)), repeats=1, warmups=0)
    count, height, width, _ = (frames := np.concatenate(runs)).shape
    hiss = np.random.default_rng(0).uniform(-0.3, 0.3, (2, count * 32_000 // FPS))
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with Mp4Writer(Path(folder, "clip.mp4"), width=width, height=height, frames=count, audio=hiss) as writer:
            for run in vae.decode(latents, tensors):
                last = time.perf_counter()
                writer.write(run)
        end = time.perf_counter()
    figures = {"frames, s": alone, "MP4, s": end - start, "last frame to closed MP4, s": end - last}
    return figures | {"peak GiB": peak_gib()}, frames


def _diffusers(config: dict[str, Any], tensors: Tensors, latents: Tensor) -> tuple[float, np.ndarray]:
    decode, clips = their_decoder(config, tensors, torch.float16), []
    decode(latents[:, :_ONE_CHUNK])
    return seconds(lambda: clips.append(decode(latents)), repeats=1, warmups=0), clips[0].cpu().numpy()
