"""A finished clip."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from h3.config.settings import Mp4Settings
from h3.core.geometry import FPS
from h3.core.paths import typed_path
from h3.media.clip_writer import ClipWriter
from h3.media.exports import check_export, open_export
from h3.record import Record

if TYPE_CHECKING:
    from h3.latents import Latents

Runs = Iterator[np.ndarray]  # a clip's frames in order, a few at a time: uint8 (T, H, W, 3)

_LONGEST_IN_A_NOTEBOOK = 65  # seconds: a minute, and what rounding adds


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames and sound, how they were made, and the latents that they were decoded from. It plays in a notebook."""

    frames: np.ndarray = field(repr=False)
    """uint8 (T, H, W, 3), in RGB."""
    audio: np.ndarray = field(repr=False)
    """float32 (2, N): left and right, with a full scale of 1."""
    sample_rate: int
    """Of `audio`: 32,000, or that of your own sound."""
    record: Record
    """How the clip was made, as its MP4 stores it."""
    timings: dict[str, float]
    """The seconds that each stage took."""
    latents: "Latents | None" = field(default=None, repr=False)
    """What the frames and the sound were decoded from. Edits start from these, with no loss."""

    fps = FPS
    """Frames a second, which is always 24."""

    @property
    def seed(self) -> int:
        """The one that was given or drawn."""
        return self.record.request["seed"]

    @property
    def seconds(self) -> float:
        """The true length, which may be a little over the request's."""
        return len(self.frames) / FPS

    @property
    def warnings(self) -> list[str]:
        """What the job changed in its inputs, or doubted. Each was also logged."""
        return self.record.warnings

    def runs(self) -> Runs:
        """The frames, a second at a time."""
        return (self.frames[first : first + FPS] for first in range(0, len(self.frames), FPS))

    def save(self, path: str | os.PathLike[str], *, lossless: bool = False) -> Path:
        """Write .mp4, .mov, .wav, .gif, .webp or a folder of PNGs. The first two also store the record."""
        check_export(path, self.record.files, lossless=lossless)
        with open_writer(path, self.record, self.audio, self.sample_rate, lossless=lossless) as writer:
            for run in self.runs() if writer.needs_frames else ():
                writer.write(run)
        return typed_path(path)

    def _repr_html_(self) -> str:
        """A notebook shows this. The MP4 is inside it, so that the notebook still plays after it is saved or sent."""
        if self.seconds > _LONGEST_IN_A_NOTEBOOK:
            return f"<p>A film of {self.seconds:.0f} s is too large for a notebook. <code>save</code> it to watch.</p>"
        with TemporaryDirectory() as folder:
            mp4 = b64encode(self.save(Path(folder, "clip.mp4")).read_bytes()).decode()
        return f'<video controls playsinline style="max-width: 100%" src="data:video/mp4;base64,{mp4}"></video>'


class LongClip(Clip):
    """A film, whose frames could fill the host's memory. They are decoded when `frames`, `runs` or `save` is used."""

    _decode: Callable[[], Runs]

    def __init__(self, decode: Callable[[], Runs], **fields: Any) -> None:
        vars(self).update(fields, _decode=decode)

    @cached_property
    def frames(self) -> np.ndarray:
        shape = np.dtype((np.uint8, (self.record.height, self.record.width, 3)))
        return np.fromiter((frame for run in self._decode() for frame in run), shape, self.record.frames)

    @property
    def seconds(self) -> float:
        return self.record.frames / FPS

    def runs(self) -> Runs:
        return super().runs() if "frames" in vars(self) else self._decode()


def open_writer(
    path: str | os.PathLike[str], record: Record, audio: np.ndarray, sample_rate: int, *, lossless: bool = False
) -> ClipWriter:
    quality = Mp4Settings(**record.settings.get("mp4", {}))
    return open_export(
        path,
        width=record.width,
        height=record.height,
        frames=record.frames,
        audio=audio,
        sample_rate=sample_rate,
        record=record.to_json(),
        lossless=lossless,
        crf=quality.crf,
        preset=quality.preset,
    )
