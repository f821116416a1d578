"""Several takes of one request, and a contact sheet to choose from."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from h3.errors import InputError
from h3.media import replacing
from h3.request import MAX_TAKES

_COLUMNS, _WIDEST, _BAND = 6, 320, 22  # frames of each take; pixels across each, and above them for the take's name


def take_paths(output: Path, count: int) -> list[Path]:
    """NAME-1.mp4, NAME-2.mp4 and so on, and last the contact sheet, NAME-takes.jpg."""
    if type(count) is not int or not 1 <= count <= MAX_TAKES:
        raise InputError(f"takes must be a whole number from 1 to {MAX_TAKES}, not {count!r:.20}.")
    if output.suffix.lower() != ".mp4":
        raise InputError(f"Cannot name takes after {output}: a clip is an MP4, so its name must end in .mp4.")
    clips = [output.with_name(f"{output.stem}-{number}{output.suffix}") for number in range(1, count + 1)]
    return [*clips, output.with_name(f"{output.stem}-takes.jpg")]


def strip(all_frames: np.ndarray, title: str) -> Image.Image:
    """One row of the sheet: frames from the first to the last, under the take's name."""
    frames = [Image.fromarray(all_frames[round(at)]) for at in np.linspace(0, len(all_frames) - 1, _COLUMNS)]
    for frame in frames:
        frame.thumbnail((_WIDEST, _WIDEST))
    width, height = frames[0].size
    row = Image.new("RGB", (_COLUMNS * (width + 2) - 2, _BAND + height))
    ImageDraw.Draw(row).text((4, _BAND // 2), title, anchor="lm", font_size=14)
    for number, frame in enumerate(frames):
        row.paste(frame, (number * (width + 2), _BAND))
    return row


def write_sheet(strips: list[Image.Image], path: Path) -> None:
    with replacing(path) as partial:
        Image.fromarray(np.concatenate([np.asarray(row) for row in strips])).save(partial, "JPEG", quality=90)
