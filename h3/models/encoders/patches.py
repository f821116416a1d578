"""How the text encoder sees a picture or a video: scaled into a range of areas, and cut into patches."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

_FILES = {"image": "preprocessor_config.json", "video": "video_preprocessor_config.json"}


@dataclass(frozen=True)
class PatchRule:
    least: int  # pixels: of a picture, or of all the frames of a video
    most: int
    patch: int  # pixels a side
    span: int  # frames in a patch. A picture is repeated to fill them
    merge: int  # a square of this many patches a side becomes one token
    mean: tuple[float, ...]
    std: tuple[float, ...]
    video: bool

    @classmethod
    def read(cls, folder: Path, kind: Literal["image", "video"]) -> Self:
        """From a transformers processor's folder. Newer ones have both kinds in one file."""
        joint = folder / "processor_config.json"
        table = json.loads(joint.read_bytes()).get(f"{kind}_processor") if joint.exists() else None
        table = table or json.loads((folder / _FILES[kind]).read_bytes())
        return cls(
            table.get("min_pixels") or table["size"]["shortest_edge"],
            table.get("max_pixels") or table["size"]["longest_edge"],
            table["patch_size"],
            table["temporal_patch_size"],
            table["merge_size"],
            tuple(table["image_mean"]),
            tuple(table["image_std"]),
            kind == "video",
        )

    def size(self, frames: int, height: int, width: int) -> tuple[int, int]:
        """The nearest height and width in whole tokens, scaled if their area would be out of range."""
        token, count = self.patch * self.merge, frames + -frames % self.span if self.video else 1
        down, across = (round(side / token) for side in (height, width))
        area, pixels = count * down * across * token**2, count * height * width
        if area > self.most:
            down, across = (
                max(1, math.floor(side / math.sqrt(pixels / self.most) / token)) for side in (height, width)
            )
        elif area < self.least:
            down, across = (math.ceil(side * math.sqrt(self.least / pixels) / token) for side in (height, width))
        return down * token, across * token

    def see(self, frames: np.ndarray) -> "Sight":
        """`frames` is uint8 (T, H, W, 3)."""
        pixels = torch.tensor(frames).permute(0, 3, 1, 2)
        if (size := self.size(*frames.shape[:3])) != frames.shape[1:3]:
            pixels = interpolate(pixels, size, mode="bicubic", antialias=True)
        return Sight(pixels, self)


@dataclass(frozen=True, eq=False)
class Sight:
    """One picture or video, at the size at which the text encoder sees it."""

    pixels: Tensor  # uint8 (frames, 3, height, width)
    rule: PatchRule

    @property
    def groups(self) -> int:
        """Of frames that share their patches."""
        return math.ceil(len(self.pixels) / self.rule.span)

    @property
    def grid(self) -> tuple[int, int]:
        """Patches down and across."""
        return self.pixels.shape[2] // self.rule.patch, self.pixels.shape[3] // self.rule.patch

    @property
    def token_grid(self) -> tuple[int, int]:
        return self.grid[0] // self.rule.merge, self.grid[1] // self.rule.merge

    def in_order(self, values: Tensor) -> Tensor:
        """(down, across, ...) to (patches, ...), with the patches of each token next to each other."""
        (down, across), merge = self.token_grid, self.rule.merge
        return values.reshape(down, merge, across, merge, *values.shape[2:]).transpose(1, 2).flatten(0, 3)

    def patches(self, device: torch.device) -> Tensor:
        """float32 (groups, patches, 3 * span * patch * patch). The last frame is repeated to fill its group."""
        rule, (down, across) = self.rule, self.grid
        frames = torch.arange(self.groups * rule.span, device=device).clamp_max(len(self.pixels) - 1)
        cut = self.pixels.to(device)[frames].view(self.groups, rule.span, 3, down, rule.patch, across, rule.patch)
        levels = self.in_order(cut.permute(3, 5, 0, 2, 1, 4, 6)).transpose(0, 1).flatten(3)
        mean, std = (255 * torch.tensor(values, device=device)[:, None] for values in (rule.mean, rule.std))
        return (levels.contiguous() - mean).div_(std).flatten(2)
