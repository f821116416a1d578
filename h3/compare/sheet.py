"""Several clips in one video, side by side under their names."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from h3.clip import Clip, open_writer


def write_side_by_side(clips: Mapping[str, Clip], path: Path) -> None:
    """The sound and the record are the first clip's."""
    first = next(iter(clips.values()))
    count, height, width, _ = first.frames.shape
    columns, band = math.ceil(math.sqrt(len(clips))), max(16, height // 48 * 2)
    corners = [(n % columns * width, n // columns * (band + height)) for n in range(len(clips))]

    sheet = Image.new("RGB", (columns * width, corners[-1][1] + band + height))
    for name, (left, top) in zip(clips, corners, strict=True):
        ImageDraw.Draw(sheet).text((left + 4, top + band // 2), name, anchor="lm", font_size=0.7 * band)

    record = replace(first.record, width=sheet.width, height=sheet.height)
    with open_writer(path, record, first.audio, first.sample_rate) as writer:
        for index in range(count):
            frame = np.array(sheet)
            for clip, (left, top) in zip(clips.values(), corners, strict=True):
                frame[top + band : top + band + height, left : left + width] = clip.frames[index]
            writer.write(frame[None])
