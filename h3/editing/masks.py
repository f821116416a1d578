"""The region of an edit, from a picture or a video in which white is made again. No torch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from h3.core.geometry import FPS, Geometry, Size
from h3.core.timeline import latent_at
from h3.editing.take_facts import TakeFacts, even_size
from h3.errors import InputError
from h3.media import open_footage
from h3.media.files import blame, open_file
from h3.media.picture import read_picture
from h3.media.probe import probe
from h3.request import Video

_BLACK, _WHITE = 16, 239  # compression leaves a mask's black and white this far out


@dataclass(frozen=True)
class Mask:
    read: Callable[[], Iterator[np.ndarray]]  # its frames, each uint8 (H, W)
    still: bool

    @classmethod
    def open(cls, given: Any, take: TakeFacts, geometry: Geometry) -> "Mask":
        with blame(given.name if isinstance(given, Path) else "The mask"):
            read, size, frames = _reader(given)
            same_shape = math.isclose(size.width / size.height, take.size.width / take.size.height, rel_tol=0.01)
            if not same_shape and even_size(size) != take.size:
                raise InputError(f"the mask is {size}, which is another shape than the clip's {take.size}.")
            if frames > 1 and abs(frames - take.frames) > geometry.chunk_frames:
                raise InputError(f"the mask lasts {frames / FPS:.2f} s, and the clip {take.seconds:.2f} s.")
        if even_size(size) == take.size:  # it loses an odd row or column, as its video did
            return cls(lambda: (frame[: take.size.height, : take.size.width] for frame in read()), frames == 1)
        return cls(read, frames == 1)

    def weights(self, size: Size) -> Iterator[np.ndarray]:
        """float32 (H, W) from 0 to 1 for each frame, each pixel the mean of what it covers. The last never ends."""
        for frame in self.read():
            levels = ((frame.astype(np.float32) - _BLACK) / (_WHITE - _BLACK)).clip(0, 1)
            scaled = Image.fromarray(levels).resize((size.width, size.height), Image.Resampling.BOX)
            weight = np.asarray(scaled).clip(0, 1)
            yield weight
        yield from repeat(weight)

    def cells(self, take: TakeFacts, geometry: Geometry) -> np.ndarray:
        """float32 (t, h, w): each latent cell's mean, in whichever of its frames has the most."""
        sampled = take.sampled
        count, height, width = geometry.cells(sampled.size, sampled.frames)
        weights = self.weights(Size(width, height))
        if self.still:
            return np.broadcast_to(next(weights), (count, height, width))
        cells = np.zeros((count, height, width), np.float32)
        for frame, weight in enumerate(islice(weights, sampled.frames - sampled.lead), sampled.lead):
            cells[latent_at(frame, geometry)] = np.maximum(cells[latent_at(frame, geometry)], weight)
        return cells


def _reader(given: Any) -> tuple[Callable[[], Iterator[np.ndarray]], Size, int]:
    if isinstance(given, Path) and probe(given).kind != "picture":
        footage = open_footage(given)
        return lambda: (frame.max(2) for run in footage.read() for frame in run), footage.size, footage.frames
    if isinstance(given, Path | Image.Image):
        frames = _picture(given)[None]
    elif isinstance(given, Video):
        if not isinstance(given.frames, np.ndarray) or given.frames.ndim != 4 or given.fps != FPS:
            raise InputError(f"a Video must have frames (T, H, W, 3) at {FPS} fps to be a mask.")
        frames = given.frames.max(3)
    else:
        frames = given[None] if given.ndim == 2 else given
    if frames.ndim != 3 or not frames.size or frames.dtype.kind not in "biuf":
        raise InputError(f"an array must be (H, W) or (T, H, W) to be a mask, not {frames.dtype} {frames.shape}.")
    if frames.dtype != np.uint8 or frames.max() == 1:
        if not ((frames >= 0) & (frames <= 1)).all():
            raise InputError("an array must hold values from 0 to 1, or be uint8, to be a mask.")
        frames = np.where(frames > 0, _BLACK + frames * np.float32(_WHITE - _BLACK), 0).round().astype(np.uint8)
    return lambda: iter(frames), Size(frames.shape[2], frames.shape[1]), len(frames)


def _picture(given: Path | Image.Image) -> np.ndarray:
    """Any bright colour counts as white. So does no part that is transparent, which a viewer may show as white."""
    bright = np.asarray(read_picture(given, lambda _: None)).max(2)
    if isinstance(given, Path):
        with open_file(given) as file, Image.open(file) as image:
            given = ImageOps.exif_transpose(image)
    if not given.has_transparency_data or (rgba := np.asarray(given.convert("RGBA")))[..., 3].min() == 255:
        return bright
    painted = rgba[rgba[..., 3] > 127][:, :3].max(1, initial=0)
    if not len(painted) or (painted < _WHITE).mean() > 0.05:
        # Some tools paint the region on a clear layer, and others rub it out of the picture.
        raise InputError(
            "the mask has transparent parts, and could mean them or the rest. Paint the region white on black."
        )
    return rgba[..., 3]
