"""The packed sequence: which row holds what, and where each row sits for RoPE.

Rows run: text, keyframes and guides, references, generated sound, generated picture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from operator import add
from typing import Literal

import torch
from torch import Tensor

from h3.core.timeline import FRAME_TIME

Grid = tuple[int, int, int]  # rows along (time, height, width)

# Of every five latent frames, the first covers one video frame and the others four each.
_FRAMES_PER_LATENT = (1, 4, 4, 4, 4)
_CANVAS_SPAN = 32  # RoPE units along the side of a square canvas


class Kind(IntEnum):
    """What a row holds. A row's kind fixes its timestep and its modulation."""

    TEXT = 0
    TEXT_PICTURE = 1  # the text encoder's view of a picture
    TEXT_VIDEO = 2  # the text encoder's view of a video
    GIVEN_PICTURE = 3  # a keyframe, or a guide or reference of one frame
    GIVEN_VIDEO = 4
    GIVEN_AUDIO = 5
    AUDIO = 6
    VIDEO = 7


@dataclass(frozen=True)
class Given:
    """The extent of one keyframe, guide or reference."""

    role: Literal["first", "last", "picture", "video", "sound", "guide"]
    grid: Grid | None = None
    audio_latents: int = 0  # in each of the two channels
    frame: int = 0  # where a guide starts in the clip

    @property
    def lead_time(self) -> float:
        """The RoPE time that a reference takes up before the clip. Keyframes and guides lie within it, and take 0."""
        if self.role in ("first", "last", "guide"):
            return 0
        if self.role == "picture":
            return 1
        return max(self.audio_latents, sum(_frame_spans(self.grid[0] if self.grid else 0)))


@dataclass(frozen=True, eq=False)
class Layout:
    kinds: Tensor  # int64 (rows,), values of Kind, on the CPU
    positions: Tensor  # float64 (rows, 3): time, height, width
    grid: Grid  # of the generated video
    audio_latents: int  # generated, in each channel

    @property
    def rows(self) -> int:
        return len(self.kinds)

    @property
    def video_rows(self) -> Tensor:
        """bool (rows,): rows of moving pictures, the only ones whose queries may be sparse."""
        return self.mask(Kind.VIDEO, Kind.GIVEN_VIDEO, Kind.TEXT_VIDEO)

    def mask(self, *kinds: Kind) -> Tensor:
        """bool (rows,): the rows of these kinds."""
        return torch.isin(self.kinds, torch.tensor(kinds))


def build_layout(
    text_kinds: Tensor, given: Sequence[Given], grid: Grid, audio_latents: int, patch: Grid = (1, 2, 2)
) -> Layout:
    """Place every row. `text_kinds` is int64 (text rows,)."""
    elapsed = float(len(text_kinds))
    text = torch.zeros(len(text_kinds), 3, dtype=torch.float64)
    text[:, 0] = torch.arange(len(text_kinds))
    kinds, positions = [text_kinds], [text]

    def place(kind: Kind, rows: Tensor) -> None:
        kinds.append(torch.full((len(rows),), kind))
        positions.append(rows)

    origin = reduce(add, (item.lead_time for item in given), elapsed)  # the time of the clip's first frame
    for item in given:
        start = elapsed if item.lead_time else origin + item.frame * FRAME_TIME
        if item.role == "last":
            start += sum(_frame_spans(grid[0])) - FRAME_TIME
        parts = []
        if item.audio_latents:
            parts.append((Kind.GIVEN_AUDIO, _audio_positions(item.audio_latents, item.grid or grid, patch, start)))
        if item.grid:
            kind = Kind.GIVEN_VIDEO if item.role == "video" or item.grid[0] > 1 else Kind.GIVEN_PICTURE
            parts.append((kind, _video_positions(item.grid, patch, start)))
        # A reference has its sound first, and a guide its picture.
        for part in parts if item.lead_time else reversed(parts):
            place(*part)
        elapsed += item.lead_time
    place(Kind.AUDIO, _audio_positions(audio_latents, grid, patch, origin))
    place(Kind.VIDEO, _video_positions(grid, patch, origin))
    return Layout(torch.cat(kinds), torch.cat(positions), grid, audio_latents)


def _frame_spans(latent_frames: int) -> list[float]:
    return [FRAME_TIME * _FRAMES_PER_LATENT[i % len(_FRAMES_PER_LATENT)] for i in range(latent_frames)]


def _axes(grid: Grid, patch: Grid) -> list[Tensor]:
    """Coordinates along height and width, centred, and scaled so that every canvas has the same area."""
    sides = (grid[1] * patch[1], grid[2] * patch[2])
    spans = [side / math.sqrt(math.prod(sides)) for side in sides]
    return [
        (torch.arange(count, dtype=torch.float64) * (span / count) + (1 - span) / 2) * _CANVAS_SPAN
        for count, span in zip(grid[1:], spans, strict=True)
    ]


def _video_positions(grid: Grid, patch: Grid, start: float) -> Tensor:
    times = start + torch.tensor([0.0, *_frame_spans(grid[0] - 1)], dtype=torch.float64).cumsum(0)
    return torch.cartesian_prod(times, *_axes(grid, patch))


def _audio_positions(latents: int, grid: Grid, patch: Grid, start: float) -> Tensor:
    """All of the left channel at the picture's left edge, then all of the right channel at its right edge."""
    positions = torch.zeros(2, latents, 3, dtype=torch.float64)
    positions[:, :, 0] = start + torch.arange(latents, dtype=torch.float64)
    positions[:, :, 2] = _axes(grid, patch)[1][[0, -1], None]
    return positions.flatten(0, 1)
