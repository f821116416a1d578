"""What the text encoder reads: each picture, video and sound under its label, then the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import Qwen3VLProcessor

from h3.core.geometry import FPS
from h3.core.layout import Kind
from h3.errors import CheckpointError, one_line
from h3.inputs import Item

_SAMPLED_FPS = 2  # frames a second that the text encoder sees of a video


@dataclass(frozen=True, eq=False)
class Tokens:
    kinds: Tensor  # int64 (text rows,), values of Kind
    model_inputs: dict[str, Tensor]  # Qwen3VLModel's keyword arguments


class Tokeniser:
    def __init__(self, folder: Path) -> None:
        try:
            self._processor = Qwen3VLProcessor.from_pretrained(folder, local_files_only=True)
        except Exception as error:  # transformers passes on whatever its parsers raise
            raise CheckpointError(f"{folder} is not a usable processor folder: {one_line(error)}") from None
        if not self.encode("a"):
            raise CheckpointError(f"The tokenizer in {folder} has no vocabulary. It needs its tokenizer.json.")
        for marker in ("<d>", "</d>"):
            if len(self.encode(marker)) != 1:
                raise CheckpointError(
                    f"The tokenizer in {folder} splits {marker}, so dialogue would reach the model as plain text. "
                    "Use the release's own tokenizer_config.json."
                )

    def encode(self, text: str) -> list[int]:
        return self._processor.tokenizer(text, add_special_tokens=False)["input_ids"]

    def __call__(self, prompt: str, items: Sequence[Item]) -> Tokens:
        pictures, videos = self._processor.image_processor, self._processor.video_processor
        pieces: list[tuple[str, Kind]] = []  # tokenised one by one, so that no token spans two
        features: dict[str, list[Tensor]] = {}

        def see(seen: dict[str, Tensor], names: tuple[str, str], pad: str) -> tuple[int, str]:
            """Store a processor's pixels and grid. Returns the number of frame groups, and one group's placeholder."""
            for name in names:
                features.setdefault(name, []).append(seen[name])
            groups, height, width = seen[names[1]][0].tolist()
            return groups, f"<|vision_start|>{pad * (height * width // pictures.merge_size**2)}<|vision_end|>"

        for item in items:
            pieces += [(f"{label}: ", Kind.TEXT) for label in item.labels]
            if item.frames is None:
                continue
            if item.role != "video":
                seen = pictures(images=[Image.fromarray(item.frames[0])], return_tensors="pt")
                pieces.append((see(seen, ("pixel_values", "image_grid_thw"), "<|image_pad|>")[1], Kind.TEXT_PICTURE))
                continue
            sampled, span = np.array(item.frames[:: FPS // _SAMPLED_FPS]), videos.temporal_patch_size
            # H3 was released with no cap on a frame's pixels. Say so, because transformers plans to change its default.
            seen = videos(videos=[sampled], do_sample_frames=False, cap_pixels_per_frame=False, return_tensors="pt")
            groups, stand_in = see(seen, ("pixel_values_videos", "video_grid_thw"), "<|video_pad|>")
            for first in range(0, groups * span, span):
                middle = (first + min(first + span, len(sampled)) - 1) / 2 / _SAMPLED_FPS
                pieces += [(f"<{middle:.1f} seconds>", Kind.TEXT), (stand_in, Kind.TEXT_VIDEO)]
        pieces.append((prompt, Kind.TEXT))

        ids, kinds = zip(*((token, kind) for text, kind in pieces for token in self.encode(text)), strict=True)
        model_inputs = {
            "input_ids": torch.tensor([ids]),
            "mm_token_type_ids": torch.tensor(self._processor.create_mm_token_type_ids([list(ids)])),
            **{name: torch.cat(parts) for name, parts in features.items()},
        }
        return Tokens(torch.tensor(kinds), model_inputs)
