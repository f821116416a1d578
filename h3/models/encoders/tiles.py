"""How the video VAE's tiles cover a frame and are blended.

The VAE was trained on this geometry, and other tiles give blocks and shadows. It is not a setting.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

TILE = 256  # pixels
MIN_OVERLAP = 64


@dataclass(frozen=True)
class Axis:
    """The tiles along one side, in pixels or in latent cells."""

    size: int
    overlaps: tuple[int, ...]  # of each tile with the next

    @classmethod
    def covering(cls, length: int, latent_scale: int) -> "Axis":
        """The fewest tiles for `length`. Spare overlap is dealt to the seams in turn, a latent cell at a time."""
        if length <= TILE:
            return cls(length, ())
        seams = math.ceil((length - TILE) / (TILE - MIN_OVERLAP))
        each, extra = divmod((TILE + seams * (TILE - MIN_OVERLAP) - length) // latent_scale, seams)
        return cls(TILE, tuple(MIN_OVERLAP + (each + (seam < extra)) * latent_scale for seam in range(seams)))

    @property
    def starts(self) -> list[int]:
        return list(accumulate((self.size - overlap for overlap in self.overlaps), initial=0))

    def in_cells(self, latent_scale: int) -> "Axis":
        return Axis(self.size // latent_scale, tuple(overlap // latent_scale for overlap in self.overlaps))


def cut(frames: Tensor, down: Axis, across: Axis) -> list[Tensor]:
    """The tiles of (..., height, width), row by row, as views."""
    return [
        frames[..., top : top + down.size, left : left + across.size] for top in down.starts for left in across.starts
    ]


def fade_in(tile: Tensor, before: Tensor, overlap: int, dim: int) -> None:
    """Cross-fade the start of `tile`, in place, from the end of `before`. `dim` counts from the last axis."""
    overlap = min(overlap, before.shape[dim], tile.shape[dim])
    weight = (torch.arange(overlap, device=tile.device) / overlap).view(-1, *[1] * (-dim - 1))
    start = tile.narrow(dim, 0, overlap)
    start.copy_(torch.lerp(before.narrow(dim, before.shape[dim] - overlap, overlap).float(), start.float(), weight))


def stitch(tiles: Sequence[Tensor], down: Axis, across: Axis) -> Tensor:
    """Join (..., height, width) tiles, given row by row, into float32 frames.

    Each tile fades in from the unblended tile above, then from the unblended one to its left.
    """
    tops, lefts = down.starts, across.starts
    frames = tiles[0].new_empty(
        *tiles[0].shape[:-2], tops[-1] + down.size, lefts[-1] + across.size, dtype=torch.float32
    )
    for index, tile in enumerate(tiles):
        row, column = divmod(index, len(lefts))
        placed = frames[..., tops[row] : tops[row] + down.size, lefts[column] : lefts[column] + across.size]
        placed.copy_(tile)
        if row:
            fade_in(placed, tiles[index - len(lefts)], down.overlaps[row - 1], dim=-2)
        if column:
            fade_in(placed, tiles[index - 1], across.overlaps[column - 1], dim=-1)
    return frames
