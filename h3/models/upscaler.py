"""The published latent upscaler: a 3D convolutional network that enlarges video latents without decoding them."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from h3.checkpoint.mapping import Mapper
from h3.checkpoint.tensors import upload
from h3.checkpoint.upscaler_file import NORM_GROUPS, STAGES, TRAINED_SCALE, UpscalerConfig, read_upscaler
from h3.core.paths import typed_path
from h3.errors import InputError, NonFiniteError
from h3.events import Advance
from h3.models.upscaler_memory import SLAB_FRAMES

log = logging.getLogger(__name__)


class LatentUpscaler:
    """The whole clip passes through each layer before the next, since every GroupNorm takes statistics over all of it.

    Only the convolutions work on a few frames at a time, which bounds their workspace and does not change the result.
    Inside, a clip is (1, width, t, h, w).
    """

    def __init__(self, config: UpscalerConfig, weights: Mapping[str, Tensor]) -> None:
        self.config, self._weights = config, weights
        self.device, self.dtype = weights["conv_in.weight"].device, weights["conv_in.weight"].dtype

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: torch.device, dtype: torch.dtype) -> Self:
        (config, entries), mapped = read_upscaler(typed_path(path)), Mapper()
        return cls(config, {name: upload(mapped(entry), device, dtype) for name, entry in entries.items()})

    @property
    def steps(self) -> int:
        """The units of progress in one call: one for each block."""
        return sum(len(self.config.blocks(stage)) for stage in STAGES)

    @torch.no_grad()
    def __call__(
        self,
        latents: Tensor,
        size: tuple[int, int],
        mean: Sequence[float] | Tensor,
        std: Sequence[float] | Tensor,
        advance: Advance = lambda units: None,
    ) -> Tensor:
        """Latents (channels, t, h, w) as the DiT sees them, at `size` = (height, width) cells: float32, on the CPU.

        `mean` and `std` are the video VAE's, for each channel. The DiT's latents have been normalised by them once,
        but the network was trained on latents normalised twice. Without that the clip decodes as a magenta grid.
        """
        channels, _, height, width = latents.shape
        if channels != self.config.channels:
            raise InputError(f"This upscaler is for latents of {self.config.channels} channels, not {channels}.")
        if size[0] < height or size[1] < width:
            raise InputError(f"The upscaler cannot shrink latents from {width}x{height} to {size[1]}x{size[0]} cells.")
        if tuple(size) == (height, width):
            advance(self.steps)
            return latents.float().cpu()
        scale = (size[0] / height + size[1] / width) / 2
        if scale > TRAINED_SCALE:
            log.warning("The upscaler was trained to enlarge up to %d times, and this is %.1f.", TRAINED_SCALE, scale)

        centre, spread = (torch.as_tensor(values).float().to(self.device).view(-1, 1, 1, 1) for values in (mean, std))
        twice = (latents.to(self.device, torch.float32) - centre) / spread
        enlarged = self.network(twice.to(self.dtype), size, scale, advance).float() * spread + centre
        if not enlarged.isfinite().all():
            raise NonFiniteError("The latent upscaler gave NaN or infinity. Its file may be damaged.")
        return enlarged.cpu()

    def network(self, latents: Tensor, size: tuple[int, int], scale: float, advance: Advance) -> Tensor:
        """(channels, t, h, w) to (channels, t, *size), with no normalisation. The network is told the `scale`."""
        embedding = self._linear("embed.0", latents.new_tensor([scale - 1]))
        embedding = functional.silu(self._linear("embed.2", functional.silu(embedding)))
        before, after = STAGES
        clip = self._convolve("conv_in", latents[None])
        self._add_stage(before, clip, embedding, advance)
        # The published network resizes trilinearly. With no frames added, that is each frame resized by itself.
        clip = functional.interpolate(clip[0], size, mode="bilinear")[None]
        self._add_stage(after, clip, embedding, advance)
        return self._convolve("conv_out", _activate(clip, *self._layer("norm_out")))[0]

    def _add_stage(self, stage: str, clip: Tensor, embedding: Tensor, advance: Advance) -> None:
        """Each block adds its result to `clip`, in place."""
        for block, temporal in self.config.blocks(stage):
            if temporal:
                self._add_temporal(block, clip)
            else:
                self._add_residual(block, clip, embedding)
            advance(1)

    def _add_residual(self, block: str, clip: Tensor, embedding: Tensor) -> None:
        hidden = self._convolve(f"{block}.in_layers.2", _activate(clip, *self._layer(f"{block}.in_layers.0")))
        # The embedding scales and shifts each channel after the second norm, so it folds into that norm's own terms.
        gain, shift = self._linear(f"{block}.emb_layers.1", embedding).float().chunk(2)
        weight, bias = self._layer(f"{block}.out_norm")
        hidden = _activate(hidden, (weight * (1 + gain)).to(self.dtype), (bias * (1 + gain) + shift).to(self.dtype))
        self._convolve(f"{block}.out_layers.2", hidden, onto=clip)

    def _add_temporal(self, block: str, clip: Tensor) -> None:
        hidden = self._convolve(f"{block}.dwconv", _activate(clip, *self._layer(f"{block}.norm")))
        self._convolve(f"{block}.pwconv", hidden, onto=clip)

    def _convolve(self, name: str, clip: Tensor, onto: Tensor | None = None) -> Tensor:
        """A convolution padded with zeros to keep the clip's size. Its result is added to `onto`, if that is given."""
        weight, bias = self._layer(name)
        frames, groups = clip.shape[2], clip.shape[1] // weight.shape[1]
        reach, *margins = (side // 2 for side in weight.shape[2:])
        if onto is None:
            onto = clip.new_zeros(1, len(weight), *clip.shape[2:])
        for start in range(0, frames, SLAB_FRAMES):
            stop = min(start + SLAB_FRAMES, frames)
            # The slab needs `reach` more frames on each side. Those past the clip's ends are zeros.
            first, last = max(start - reach, 0), min(stop + reach, frames)
            slab = functional.pad(clip[:, :, first:last], (0, 0, 0, 0, first - (start - reach), stop + reach - last))
            onto[:, :, start:stop] += functional.conv3d(slab, weight, bias, padding=(0, *margins), groups=groups)
        return onto

    def _linear(self, name: str, values: Tensor) -> Tensor:
        return functional.linear(values, *self._layer(name))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


def _activate(clip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """GroupNorm over the whole clip, then SiLU."""
    return functional.silu(functional.group_norm(clip, NORM_GROUPS, weight, bias), inplace=True)
