"""Any video, animation or picture as material to edit: all of it at 24 fps, read a few frames at a time."""

import math
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from h3.core.geometry import FPS, Size
from h3.core.paths import typed_path
from h3.errors import InputError
from h3.media.files import blame
from h3.media.probe import probe
from h3.media.shape import cover
from h3.media.sound import read_sound
from h3.media.video import TimedFrame, animation_shots, rendered, spans, still_shots, video_shots

_RUN_FRAMES = 8


class Footage:
    """A file as a player shows it. It holds no pixels and no open file between calls."""

    size: Size
    """On screen: upright, cropped as the file asks, with square pixels."""
    frames: int
    """How many there are at 24 fps."""
    has_sound: bool
    """Whether the file has a sound track."""
    sample_rate: int | None
    """Of its sound track, if it has one that can be decoded."""
    warnings: list[str]
    """What was changed in reading it so far."""

    def __init__(self, path: Path) -> None:
        self.path, self.warnings = path, []
        with blame(path):
            self._contents = probe(path)
            if self._contents.kind == "sound":
                raise InputError("it is a sound, with no picture.")
            self.has_sound, self.sample_rate = self._contents.has_sound, self._contents.sample_rate
            # Headers can be wrong about the length, so the frames are decoded and counted.
            shown = spans(self._shots(0), self._warn)
            if (first := next(shown, None)) is None:
                raise InputError("it is shorter than one frame.")
            shot, _, self.frames = first
            self.size = shot.size
            shot.render(1)  # for its warnings, such as that of HDR
            for _, _, end in shown:
                self.frames = end

    def read(self, size: Size | None = None, start: int = 0, count: int | None = None) -> Iterator[np.ndarray]:
        """Runs of uint8 (T, H, W, 3): `count` frames from frame `start`, or as many as there are.

        With a `size`, each is the middle of the picture, scaled to cover that size.
        """
        if start < 0 or (count is not None and count < 0):
            raise ValueError(f"Cannot read {count} frames from frame {start}.")
        left = self.frames - start
        return self._runs(size or self.size, start, left if count is None else min(count, left))

    def sound(self, rate: int) -> np.ndarray:
        """float32 (2, N), from frame 0 and exactly as long as the picture. Silence wherever the file has no sound."""
        samples = np.zeros((2, round(self.frames * rate / FPS)), np.float32)
        if self.has_sound:
            with blame(self.path):
                track = read_sound(self.path, self._contents.origin, 0, self.frames / FPS, rate, self._warn)
            samples[:, : track.shape[1]] = track[:, : samples.shape[1]]
        return samples

    def _runs(self, size: Size, start: int, count: int) -> Iterator[np.ndarray]:
        def fit(shot: TimedFrame) -> np.ndarray:
            width, height = max(size.width, size.height * shot.aspect), max(size.height, size.width / shot.aspect)
            return cover(shot.render(math.ceil(min(width, height))), size, shot.aspect)

        if count <= 0:
            return
        run = []
        with blame(self.path):
            for pixels, begin, end in rendered(spans(self._shots(start), self._warn), count, fit):
                for index in range(begin, min(end, count)):
                    run.append(pixels)
                    if len(run) == _RUN_FRAMES or index == count - 1:
                        yield np.stack(run)
                        run = []
                if end >= count:
                    return
            raise InputError("it has become shorter since it was opened.")

    def _shots(self, frame: int) -> Iterator[TimedFrame]:
        start = Fraction(frame, FPS)
        if self._contents.kind == "picture":
            return still_shots(self.path, self._warn)
        if self._contents.kind == "animation":
            return animation_shots(self.path, start, self._warn)
        return video_shots(self.path, self._contents.origin, start, self._warn)

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


def open_footage(path: str | os.PathLike[str]) -> Footage:
    """Raises InputError, with the file's name, if it holds no picture or is cut off."""
    return Footage(typed_path(path))


def read_track(path: str | os.PathLike[str], seconds: float | None = None) -> tuple[np.ndarray, int]:
    """A sound file, or a video's sound from its first frame on: float32 (2, N) at its own rate, and that rate."""
    file = typed_path(path)
    with blame(file):
        found = probe(file)
        if found.sample_rate is None:
            raise InputError("its sound cannot be decoded." if found.has_sound else "it has no sound.")
        most = math.inf if seconds is None else seconds
        return read_sound(file, found.origin, 0, most, found.sample_rate, warn=lambda _: None), found.sample_rate
