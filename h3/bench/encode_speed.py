"""The video VAE's encoder on a keyframe, a reference picture and a Std video, beside diffusers'."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from h3.bench.baseline import their_encoder
from h3.bench.full_size import FullSize
from h3.bench.gpu_timing import peak_gib, relative_error, reset_peak, seconds
from h3.bench.seeded import SeededTensors
from h3.kernels.block import choose_kernels
from h3.models.encoders.video_vae import VideoVae

_CASES = {"keyframe": (1, 768, 1344), "reference picture": (1, 2048, 3584), "Std video": (124, 768, 1344)}


def run() -> dict[str, Any]:
    device, config = torch.device("cuda"), FullSize().part("vae") | {"decoder_num_layers": 0}
    vae = VideoVae(config, choose_kernels("auto", device), device, torch.float16)
    tensors = SeededTensors(vae.wanted.shapes, device)
    theirs = their_encoder(config, tensors)

    def compare(frames: np.ndarray) -> dict[str, float]:
        results: list[Tensor] = []
        corner = frames[:22, :256, :448]  # two tiles, to load the kernels
        theirs(torch.tensor(corner)), vae.moments(corner, tensors)
        their_time = seconds(lambda: results.append(theirs(torch.tensor(frames))), repeats=1, warmups=0)
        reset_peak()
        held = peak_gib()
        our_time = seconds(lambda: results.append(vae.moments(frames, tensors)), repeats=1, warmups=0)
        figures = {"diffusers, s": their_time, "ours, s": our_time, "speed-up": their_time / our_time}
        return figures | {"our peak GiB": peak_gib() - held, "distance": relative_error(results[1], results[0])}

    random = np.random.default_rng(0)
    return {name: compare(random.integers(0, 256, (*shape, 3), np.uint8)) for name, shape in _CASES.items()}
