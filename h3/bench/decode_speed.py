"""The video VAE's decode of a Std clip, in float16, beside diffusers'."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from h3.bench.baseline import their_decoder
from h3.bench.full_size import FullSize
from h3.bench.gpu_timing import peak_gib, reset_peak, seconds
from h3.bench.seeded import SeededTensors
from h3.checkpoint.tensors import Tensors
from h3.kernels.block import choose_kernels
from h3.models.encoders.video_vae import VideoVae

_STD = (24, 37, 48, 84)  # latents of 124 frames at 1344x768
_ONE_CHUNK = 7  # latent frames: enough to compile every kernel


def run() -> dict[str, Any]:
    device, config = torch.device("cuda"), FullSize().part("vae")
    vae = VideoVae(config, choose_kernels("auto", device), device, torch.float16)
    tensors = SeededTensors(vae.wanted.shapes, device)
    latents = torch.randn(_STD, generator=torch.Generator().manual_seed(0))
    theirs, expected = _diffusers(config, tensors, latents)

    reset_peak()
    list(vae.decode(latents[:, :_ONE_CHUNK], tensors))
    clips: list[list[np.ndarray]] = []
    ours = seconds(lambda: clips.append(list(vae.decode(latents, tensors))), repeats=2, warmups=0)
    difference = np.abs(np.concatenate(clips[-1]).astype(np.int16) - expected)
    return {
        "diffusers, s": theirs,
        "ours, s": ours,
        "speed-up": theirs / ours,
        "our peak GiB": peak_gib(),
        "largest difference, levels": int(difference.max()),
        "mean difference, levels": float(difference.mean()),
    }


def _diffusers(config: dict[str, Any], tensors: Tensors, latents: Tensor) -> tuple[float, np.ndarray]:
    decode, clips = their_decoder(config, tensors, torch.float16), []
    decode(latents[:, :_ONE_CHUNK])
    return seconds(lambda: clips.append(decode(latents)), repeats=1, warmups=0), clips[0].cpu().numpy()
