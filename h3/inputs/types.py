"""A request's media and sizes, exactly as the model will get them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from h3.core.geometry import FPS, Size
from h3.core.timeline import sound_at
from h3.request import Task
from h3.request_media import LatentMedia, Sound

Role = Literal["first", "last", "picture", "video", "sound", "guide", "track"]


@dataclass(frozen=True, eq=False)
class Item:
    """One keyframe, reference, guide or sound track, decoded. Only those with a label are shown to the text encoder."""

    role: Role
    name: str  # the file's name, or a description of an object, for messages
    # uint8 (T, H, W, 3) at 24 fps, sides in multiples of Geometry.multiple; T is 1 for a picture.
    # The text encoder samples all T frames of a video. The VAE takes the first 17n + 5.
    frames: np.ndarray | None = None
    samples: np.ndarray | None = None  # float32 (2, N) at Geometry.sample_rate
    visual_label: str | None = None  # "<Picture 1>" or "<Video 1>", when there are frames
    audio_label: str | None = None  # "<Audio 1>", when there are samples
    frame: int | None = None  # where it starts in the clip. None for a reference
    latents: LatentMedia | None = None  # of a guide that needs no encoding
    original: Sound | None = None  # a track at its own rate, for the MP4

    @property
    def labels(self) -> list[str]:
        """A sound track's comes before its video's."""
        return [label for label in (self.audio_label, self.visual_label) if label]


@dataclass(frozen=True, eq=False)
class Inputs:
    task: Task
    canvas: Size
    frames: int
    media: tuple[Item, ...]  # in the order of Request.media
    warnings: tuple[str, ...]
    start: int = 0  # the frame of a longer film at which this clip begins

    @property
    def items(self) -> tuple[Item, ...]:
        """The media that a prompt can name."""
        return tuple(item for item in self.media if item.labels)

    @property
    def track(self) -> Item | None:
        return next((item for item in self.media if item.role == "track"), None)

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
        """In the order that the text encoder meets them."""
        return [label for item in self.media for label in item.labels]
