"""A request's media and sizes, exactly as the model will get them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from h3.core.geometry import FPS, Size
from h3.core.timeline import sound_at
from h3.request import Task

Role = Literal["first", "last", "picture", "video", "sound"]


@dataclass(frozen=True, eq=False)
class Item:
    """One keyframe or reference."""

    role: Role
    name: str  # the file's name, or a description of an object, for messages
    # uint8 (T, H, W, 3) at 24 fps, sides in multiples of Geometry.multiple; T is 1 for a picture.
    # The text encoder samples all T frames of a video. The VAE takes the first 17n + 5.
    frames: np.ndarray | None = None
    samples: np.ndarray | None = None  # float32 (2, N) at Geometry.sample_rate
    visual_label: str | None = None  # "<Picture 1>" or "<Video 1>", when there are frames
    audio_label: str | None = None  # "<Audio 1>", when there are samples


@dataclass(frozen=True, eq=False)
class Inputs:
    task: Task
    canvas: Size
    frames: int
    items: tuple[Item, ...]  # the first frame before the last; references in the request's order
    warnings: tuple[str, ...]
    start: int = 0  # the frame of a longer film at which this clip begins

    @property
    def audio_latents(self) -> int:
        """In each channel. Within a longer film it is whatever keeps the sound in step, so it can differ by one."""
        return sound_at(self.start + self.frames) - sound_at(self.start)

    @property
    def seconds(self) -> float:
        """The clip's true length."""
        return self.frames / FPS

    @property
    def labels(self) -> list[str]:
        """The labels in the order that the text encoder meets them: a sound track before its video."""
        return [label for item in self.items for label in (item.audio_label, item.visual_label) if label]
