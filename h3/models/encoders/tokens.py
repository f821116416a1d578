"""What the text encoder reads: each picture, video and sound under its label, then the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from h3.core.geometry import FPS
from h3.core.layout import Kind
from h3.errors import CheckpointError, one_line
from h3.inputs import Item
from h3.models.encoders.patches import PatchRule, Sight
from h3.models.encoders.vocabulary import read_tokenizer

_SAMPLED_FPS = 2  # frames a second that the text encoder sees of a video


@dataclass(frozen=True, eq=False)
class Tokens:
    ids: Tensor  # int64 (text rows,)
    kinds: Tensor  # int64 (text rows,), values of Kind
    positions: Tensor  # int64 (text rows, 3): time, height and width. A word has the same in all three
    seen: Tensor  # bool (text rows,): the rows that the sights' tokens fill, in order
    sights: tuple[Sight, ...]


class Tokeniser:
    def __init__(self, folder: Path) -> None:
        try:
            self._tokenizer = read_tokenizer(folder)
            self._pictures, self._videos = PatchRule.read(folder, "image"), PatchRule.read(folder, "video")
        except Exception as error:  # tokenizers raises plain Exceptions
            raise CheckpointError(f"{folder} is not a usable processor folder: {one_line(error)}") from None
        for marker in ("<d>", "</d>"):
            if len(self.encode(marker)) != 1:
                raise CheckpointError(
                    f"The tokenizer in {folder} splits {marker}, so dialogue would reach the model as plain text. "
                    "Use the release's own tokenizer_config.json."
                )

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def __call__(self, prompt: str, items: Sequence[Item]) -> Tokens:
        # Each piece is tokenised alone, so that no token spans two. One with a grid stands for that many seen tokens.
        pieces: list[tuple[str, Kind, tuple[int, int] | None]] = []
        sights = []

        def show(sight: Sight, pad: str, kind: Kind) -> None:
            pieces.extend(
                [("<|vision_start|>", kind, None), (pad, kind, sight.token_grid), ("<|vision_end|>", kind, None)]
            )

        for item in items:
            pieces += [(f"{label}: ", Kind.TEXT, None) for label in item.labels]
            if item.frames is None:
                continue
            if item.role != "video":
                sights.append(self._pictures.see(item.frames[:1]))
                show(sights[-1], "<|image_pad|>", Kind.TEXT_PICTURE)
                continue
            sampled, span = item.frames[:: FPS // _SAMPLED_FPS], self._videos.span
            sights.append(self._videos.see(sampled))
            for first in range(0, len(sampled), span):
                middle = (first + min(first + span, len(sampled)) - 1) / 2 / _SAMPLED_FPS
                pieces.append((f"<{middle:.1f} seconds>", Kind.TEXT, None))
                show(sights[-1], "<|video_pad|>", Kind.TEXT_VIDEO)
        pieces.append((prompt, Kind.TEXT, None))

        ids, kinds, seen, positions, start = [], [], [], [], 0
        for text, kind, grid in pieces:
            own = self.encode(text) * (grid[0] * grid[1] if grid else 1)
            ids += own
            kinds += [kind] * len(own)
            seen += [bool(grid)] * len(own)
            places = torch.cartesian_prod(*map(torch.arange, (1, *grid))) if grid else torch.arange(len(own))[:, None]
            positions.append(start + places.expand(-1, 3))
            start += max(grid) if grid else len(own)
        return Tokens(torch.tensor(ids), torch.tensor(kinds), torch.cat(positions), torch.tensor(seen), tuple(sights))
