"""Random weights in place of a checkpoint's."""

import math
import zlib

import torch
from torch import Tensor

from h3.checkpoint.tensors import Shapes


class SeededTensors:
    """Each tensor is drawn from its name, at a scale that keeps activations near 1. No gate is 0 and no gain is 1."""

    def __init__(self, shapes: Shapes, device: torch.device, dtype: torch.dtype = torch.float32, seed: int = 0) -> None:
        self._shapes, self._device, self._dtype, self._seed = shapes, device, dtype, seed

    def read(self, name: str) -> Tensor:
        shape = self._shapes[name]
        generator = torch.Generator(self._device).manual_seed(zlib.crc32(name.encode(), self._seed))
        noise = torch.randn(shape, generator=generator, device=self._device, dtype=self._dtype)
        if name.endswith("bias"):
            return noise.mul_(0.02)
        if name.endswith("filter"):  # the audio VAE's low-pass taps
            return noise.mul_(0.1).softmax(-1)
        if name.endswith(("weight_g", "scale1", "scale2")):
            return noise.mul_(0.05).add_(0.6)
        if len(shape) == 1:
            return noise.mul_(0.1).add_(1)
        return noise.mul_(math.prod(shape[1:]) ** -0.5)

    def nbytes(self, name: str) -> int:
        return math.prod(self._shapes[name]) * self._dtype.itemsize
