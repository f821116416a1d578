"""A sampled clip before decoding, and its file."""

import json
import math
import os
from dataclasses import dataclass

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from h3.core.layout import Grid
from h3.errors import InputError, one_line
from h3.media import replacing
from h3.record import Record


@dataclass(frozen=True, eq=False)
class Latents:
    video: Tensor  # float32 (channels, t, h, w)
    audio: Tensor  # float32 (2, latents, channels)
    record: Record

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors = {"video": self.video.cpu().contiguous(), "audio": self.audio.cpu().contiguous()}
        with replacing(path) as partial:
            partial.write_bytes(save(tensors, {"h3": json.dumps(self.record.to_json())}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Latents":
        try:
            with safe_open(path, framework="pt") as file:
                record = json.loads((file.metadata() or {})["h3"])
                video, audio = (file.get_tensor(name).clone() for name in ("video", "audio"))
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise InputError(f"{path} is not a file of latents from h3: {one_line(error)}") from None
        return cls(video, audio, Record.from_json(record, path))


def to_rows(video: Tensor, patch: Grid) -> Tensor:
    """(channels, t, h, w) to the DiT's (rows, channels * cells in a patch)."""
    split = [n for cells, size in zip(video.shape[1:], patch, strict=True) for n in (cells // size, size)]
    return video.reshape(-1, *split).permute(1, 3, 5, 0, 2, 4, 6).reshape(-1, len(video) * math.prod(patch))


def from_rows(rows: Tensor, grid: Grid, patch: Grid) -> Tensor:
    cells = [count * size for count, size in zip(grid, patch, strict=True)]
    return rows.reshape(*grid, -1, *patch).permute(3, 0, 4, 1, 5, 2, 6).reshape(-1, *cells)
