"""The text encoder: the first 50 layers of Qwen3-VL.

They take 45 GiB. Those that the plan has room for stay on the device, and the rest pass through it a matrix at a time.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from h3.checkpoint.packed import Packed, Weight
from h3.checkpoint.read_ahead import ReadAhead
from h3.checkpoint.tensors import Tensors, Wanted, hold, unpacked, upload
from h3.events import Advance
from h3.models.encoders.qwen_attention import RotaryAttention, frequencies
from h3.models.encoders.qwen_config import EMBEDDING, LAYERS, LanguageConfig, TowerConfig, wanted_of_text_encoder
from h3.models.encoders.tokens import Tokens
from h3.models.encoders.vision_tower import VisionTower


class TextEncoder:
    def __init__(self, config: dict[str, Any], device: torch.device, dtype: torch.dtype) -> None:
        self._config, self._tower = LanguageConfig.of(config), TowerConfig.of(config)
        self.wanted: Wanted = wanted_of_text_encoder(config)
        self._device, self._dtype, self._read_ahead = device, dtype, ReadAhead(device)
        self._room = 0  # how many of the first layers may stay
        self._kept: list[list[Weight]] = []  # the matrices of those that have

    def keep(self, layers: int) -> None:
        """Let this many layers stay on the device once they have been read, and free any others."""
        self._room = layers
        del self._kept[layers:]

    def encode(self, tokens: Tokens, tensors: Tensors, advance: Advance) -> Tensor:
        """(text rows, text_dim) on the CPU. Calls `advance(1)` for each layer."""
        config, seen = self._config, tokens.seen.nonzero()[:, 0].to(self._device)
        x, deep = self._embed(tokens.ids, tensors), []
        if tokens.sights:
            x[seen], *deep = self._see(tokens, tensors)
        attend = RotaryAttention(self._angles(tokens.positions), causal=True)
        gains = self._gains(tensors)
        absent = [name for layer in range(len(self._kept), LAYERS) for name in config.matrices(layer)]
        with closing(self._read_ahead(tensors, absent)) as arrivals:
            for layer in range(LAYERS):
                if layer == len(self._kept) < self._room:
                    self._kept.append([hold([next(arrivals)], self._device, self._dtype) for _ in config.matrices(0)])
                self._layer(x, iter(self._kept[layer]) if layer < len(self._kept) else arrivals, gains[layer], attend)
                if deep:
                    x[seen] += deep.pop(0)
                advance(1)
            return x.cpu()

    def _layer(self, x: Tensor, matrices: Iterator[Weight], gains: tuple[Tensor, ...], attend: RotaryAttention) -> None:
        """Changes `x` in place."""

        def project(rows: Tensor) -> Tensor:
            return linear(rows, unpacked(next(matrices), self._dtype))

        def norm(rows: Tensor, gain: Tensor) -> Tensor:
            return rms_norm(rows, gain.shape, gain, self._config.rms_norm_eps)

        normed = norm(x, gains[0])
        q, k, v = (project(normed).view(1, len(x), -1, self._config.head_dim) for _ in range(3))
        x += project(attend(norm(q, gains[1]), norm(k, gains[2]), v)[0])
        del q, k, v
        normed = norm(x, gains[3])
        x += project(silu(project(normed), inplace=True).mul_(project(normed)))

    def _embed(self, ids: Tensor, tensors: Tensors) -> Tensor:
        table = tensors.read(EMBEDDING)
        if isinstance(table, Packed):
            table = upload(table, self._device, self._dtype)
        return table[ids].to(self._device, self._dtype)

    def _see(self, tokens: Tokens, tensors: Tensors) -> list[Tensor]:
        tower = VisionTower(self._tower, tensors, self._device, self._dtype)
        return [torch.cat(rows) for rows in zip(*map(tower, tokens.sights), strict=True)]

    def _gains(self, tensors: Tensors) -> list[tuple[Tensor, ...]]:
        """Each layer's four. They go to the device as one tensor, since 200 copies would outlast a short prompt."""
        layers = [[tensors.read(name) for name in self._config.gains(layer)] for layer in range(LAYERS)]
        gains = torch.stack([torch.cat([unpacked(gain, self._dtype) for gain in layer]) for layer in layers])
        return [row.split([size for (size,) in self._config.gains(0).values()]) for row in gains.to(self._device)]

    def _angles(self, positions: Tensor) -> Tensor:
        """The frequencies take time, height and width in turn. Past the shares of the last two, time has them all."""
        config = self._config
        axes = torch.zeros(config.head_dim // 2, dtype=torch.int64)
        for axis in (1, 2):
            axes[axis : 3 * config.mrope_section[axis] : 3] = axis
        return (positions[:, axes] * frequencies(len(axes), config.rope_theta)).to(self._device)
