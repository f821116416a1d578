"""A finished clip."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from h3.config.settings import Mp4Settings
from h3.core.geometry import FPS
from h3.media import Mp4Writer, check_mp4
from h3.record import Record


@dataclass(frozen=True, eq=False)
class Clip:
    frames: np.ndarray = field(repr=False)  # uint8 (T, H, W, 3)
    audio: np.ndarray = field(repr=False)  # float32 (2, N)
    sample_rate: int
    record: Record
    timings: dict[str, float]  # seconds in each stage

    fps = FPS

    @property
    def seed(self) -> int:
        return self.record.request["seed"]

    @property
    def seconds(self) -> float:
        return len(self.frames) / FPS

    @property
    def warnings(self) -> list[str]:
        return self.record.warnings

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an MP4 that also stores the record."""
        check_mp4(path)
        with open_mp4(Path(path), self.record, self.audio, self.sample_rate) as writer:
            writer.write(self.frames)
        return Path(path)


def open_mp4(path: Path, record: Record, audio: np.ndarray, sample_rate: int) -> Mp4Writer:
    quality = Mp4Settings(**record.settings.get("mp4", {}))
    return Mp4Writer(
        path,
        width=record.width,
        height=record.height,
        frames=record.frames,
        audio=audio,
        sample_rate=sample_rate,
        record=record.to_json(),
        crf=quality.crf,
        preset=quality.preset,
    )
