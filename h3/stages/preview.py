"""A rough picture of latents: from taeh3 where its weights are at hand, else from one small matrix product.

For the product, each latent cell maps linearly to a few pixels. The map is fitted to whichever VAE is loaded, by
encoding a few moving test patterns, so it needs no constants and never touches the decoder, which may not fit beside
the DiT.
"""

import io
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pixel_shuffle, pixel_unshuffle

from h3.checkpoint.model_configs import ModelConfigs
from h3.core.geometry import Geometry
from h3.core.paths import typed_path
from h3.core.timeline import frames_of
from h3.errors import CheckpointError
from h3.models.encoders.tiny_decoder import TinyDecoder

log = logging.getLogger(__name__)

Encode = Callable[[np.ndarray], Tensor]  # uint8 (T, H, W, 3) to (channels, t, h, w)

_TAEH3 = "taeh3.safetensors"
_DETAIL = 4  # pixels along a side of one cell
_PATTERNS = 4
_BOXES = 8  # in a pattern
_PATTERN_SIDE = 256  # one tile of the VAE
# Ridge regression's penalty, as a share of the channels' mean variance. It keeps the fit from leaning on channels that
# hardly vary in the test patterns.
_RIDGE = 1e-3
_MOST_FRAMES = 40
_LONGEST_SIDE = 224


@dataclass(frozen=True, eq=False)
class Preview:
    weight: Tensor  # (channels, 3 * _DETAIL**2)
    bias: Tensor

    @classmethod
    def fit(cls, encode: Encode, geometry: Geometry) -> "Preview":
        generator = torch.Generator().manual_seed(0)
        cells, patches = [], []
        for _ in range(_PATTERNS):
            pattern = _pattern(geometry, generator)
            latents = encode(pattern.mul(255).round().byte().permute(0, 2, 3, 1).contiguous().numpy())
            small = adaptive_avg_pool2d(pattern, (_DETAIL * latents.shape[2], _DETAIL * latents.shape[3]))
            shown = torch.stack([small[frames_of(n, geometry)].mean(0) for n in range(latents.shape[1])])
            cells.append(latents.flatten(1).T)
            patches.append(pixel_unshuffle(shown, _DETAIL).transpose(0, 1).flatten(1).T)
        x, y = torch.cat(cells).double(), torch.cat(patches).double()
        centred = x - x.mean(0)
        gram = centred.T @ centred
        gram += _RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
        weight = torch.linalg.solve(gram, centred.T @ y)
        return cls(weight.float(), (y.mean(0) - x.mean(0) @ weight).float())

    def frames(self, latents: Tensor) -> np.ndarray:
        """(channels, t, h, w) on any device to uint8 (frames, height, width, 3), spread over the whole clip."""
        cells = latents[:, _chosen(latents)].float().movedim(0, -1)
        pixels = pixel_shuffle((cells @ self.weight.to(cells) + self.bias.to(cells)).movedim(-1, 1), _DETAIL)
        return _levels(pixels, _LONGEST_SIDE).cpu().numpy()


@dataclass(frozen=True)
class TinyPreview:
    """It runs between two steps, in a small part of the memory that the DiT's activations have just left."""

    decoder: TinyDecoder

    @classmethod
    def find(cls, configs: ModelConfigs) -> "TinyPreview | None":
        """The file that H3_TAEH3 names, else taeh3.safetensors in the model's folder or, as in ComfyUI, vae_approx."""
        folder, named = configs.store or configs.folder, os.environ.get("H3_TAEH3")
        beside = [path for path in (folder / _TAEH3, folder / "vae_approx" / _TAEH3) if path.exists()]
        for path in [typed_path(named)] if named else beside:
            try:
                return cls(TinyDecoder(path, configs.part("vae")["latent_channels"]))
            except CheckpointError as error:
                log.warning("The preview does without taeh3, which must be madebyollin's file. %s", error)
        return None

    def frames(self, latents: Tensor) -> np.ndarray:
        """As `Preview.frames`, at twice the size."""
        chosen, frames = _chosen(latents), enumerate(self.decoder(latents))
        return torch.cat([_levels(x[None], 2 * _LONGEST_SIDE) for n, x in frames if n in chosen]).cpu().numpy()


def _chosen(latents: Tensor) -> list[int]:
    count = latents.shape[1]
    return torch.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().long().tolist()


def _levels(pixels: Tensor, side: int) -> Tensor:
    """(frames, 3, H, W) from 0 to 1, to uint8 (frames, height, width, 3) with no side longer than `side`."""
    if (shrink := side / max(pixels.shape[2:])) < 1:
        pixels = adaptive_avg_pool2d(pixels, (round(pixels.shape[2] * shrink), round(pixels.shape[3] * shrink)))
    return pixels.clamp(0, 1).mul(255).round().byte().movedim(1, -1).contiguous()


def film_strip(frames: np.ndarray) -> bytes:
    """One JPEG with the frames from top to bottom."""
    Image.fromarray(np.concatenate(frames)).save(jpeg := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return jpeg.getvalue()


def _pattern(geometry: Geometry, generator: torch.Generator) -> Tensor:
    """(frames, 3, side, side) in 0..1, panning: colour at every scale as in a photograph, under some flat boxes."""
    side = min(_PATTERN_SIDE, geometry.short_edge)
    picture = torch.rand(1, 1, 1, 1, generator=generator).mul(0.4).add(0.3).repeat(1, 3, side, side)
    for blobs, strength in ((3, 0.25), (6, 0.15), (12, 0.08), (side // 4, 0.03)):
        noise = torch.randn(1, 4, blobs, blobs, generator=generator)
        picture += strength * interpolate(noise[:, :3] + noise[:, 3:], (side, side), mode="bilinear")
    for box in range(_BOXES):
        top, left = torch.randint(side * 3 // 4, (2,), generator=generator).tolist()
        height, width = torch.randint(side // 8, side // 2, (2,), generator=generator).tolist()
        colour = torch.rand(3 if box % 2 else 1, 1, 1, generator=generator) * 1.4 - 0.2  # often full, or none
        picture[:, :, top : top + height, left : left + width] = colour
    across, down = torch.randint(-2, 3, (2,), generator=generator).tolist()
    count = geometry.chunk_frames + geometry.chunk_latents
    return torch.cat([picture.roll((n * down, n * across), (2, 3)) for n in range(count)]).clamp(0, 1)
