"""What can be known of a take without the model: its size, its length, and how it was made. No torch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from h3.changes import MAX_FILM_SECONDS, Change
from h3.core.geometry import FPS, MAX_ASPECT, Geometry, Size
from h3.editing.inheritance import TIMED, UNTIMED, origin_at, readable_loras, readable_media
from h3.errors import InputError
from h3.inputs.canvas import checked_aspect
from h3.media import Footage
from h3.media.files import blame, printable
from h3.record import Record, Sampled
from h3.request import Request

_SCALED_DOWN = 0.8  # of the clip's area: a canvas that is only rounded keeps more


@dataclass(frozen=True)
class TakeFacts:
    name: str  # for messages
    path: Path | None
    size: Size
    frames: int
    has_sound: bool
    record: Record | None  # None for a video from elsewhere
    sampled: Sampled  # what its latents cover, or will once it is encoded

    @classmethod
    def of_record(cls, record: Record, path: Path | None = None) -> "TakeFacts":
        name, size = printable(path.name) if path else "The clip", Size(record.width, record.height)
        return cls(name, path, size, record.frames, not _silent(record), record, record.sampled)

    @classmethod
    def of_footage(cls, footage: Footage, geometry: Geometry, *, pad_start: bool = False) -> "TakeFacts":
        """`pad_start` is that of `padded`."""
        path, frames, size, record = footage.path, footage.frames, even_size(footage.size), None
        with blame(path):
            if frames == 1:
                raise InputError("it is a still picture. To bring it to life, give it to generate as the first frame.")
            if frames > MAX_FILM_SECONDS * FPS + geometry.chunk_frames:
                raise InputError(f"it lasts {frames / FPS:.0f} s, and h3 edits at most {MAX_FILM_SECONDS}. Trim it.")
            checked_aspect(footage.size.width / footage.size.height)
        with suppress(InputError):
            record = Record.read(path)
        canvas, has_sound = _canvas(size, record, geometry), footage.has_sound and not _silent(record)
        sampled = Sampled(canvas.width, canvas.height, frames)
        return cls(printable(path.name), path, size, frames, has_sound, record, sampled).padded(geometry, pad_start)

    def padded(self, geometry: Geometry, pad_start: bool) -> "TakeFacts":
        """As it will be encoded. The model takes 17n + 5 frames, so the last is held for the rest, or the first."""
        frames = geometry.frames(self.seconds)
        return replace(self, sampled=replace(self.sampled, frames=frames, lead=(frames - self.frames) * pad_start))

    @property
    def seconds(self) -> float:
        return self.frames / FPS

    @property
    def track(self) -> Any:
        """The user's own sound that it was made to, as its record has it; or None."""
        return self.record.request.get("sound") if self.record else None

    @property
    def scaled_down(self) -> bool:
        """Whether the model works on it at a smaller size than its own."""
        return self.sampled.width * self.sampled.height < _SCALED_DOWN * self.size.width * self.size.height

    def request(
        self, change: Change, geometry: Geometry, *, at: float, whole: bool, **fields: Any
    ) -> tuple[Request, list[str]]:
        """The request for a change, and warnings. What it leaves out is as it was for the picture at `at` seconds.

        `whole` says that the model is shown this very take, from start to end. Guides in `fields` join its own.
        """
        given = change.given
        stored, expanded = origin_at(self.record, at) if self.record else ({}, None)
        if "prompt" not in given and not stored.get("prompt"):
            raise InputError(f"{self.name} was not made by h3, so it has no prompt. Say what it should show.")
        same_frames = whole and self._made_in_one_run(stored, geometry)
        names = [name for name in (*UNTIMED, *(TIMED if same_frames else ())) if name not in given]
        own, lost_media = readable_media(stored, names)
        own["loras"], lost_loras = readable_loras({} if "loras" in given else stored)
        if "prompt" not in given:
            # An expanded prompt names times and pictures, so it holds only while they do.
            holds = expanded and same_frames and not lost_media and "references" not in given
            own |= {"prompt": expanded} if holds else {"prompt": stored["prompt"], "expand": bool(stored.get("expand"))}
        fields["guides"] = [*own.get("guides", ()), *fields.get("guides", ())]
        warnings = [
            f"{self.name} is changed without its {lost}, which h3 cannot read now." for lost in lost_media + lost_loras
        ]
        return Request(**own | given | fields), warnings

    def _made_in_one_run(self, stored: dict[str, Any], geometry: Geometry) -> bool:
        """Whether the times in a stored request are this take's. Another program may have trimmed it since."""
        if not self.record or self.record.frames != self.frames or self.record.sampled.lead or self.sampled.lead:
            return False
        return geometry.frames(stored.get("seconds", 0)) == self.sampled.frames


def even_size(size: Size) -> Size:
    """An MP4 needs even sides."""
    return Size(max(2, size.width // 2 * 2), max(2, size.height // 2 * 2))


def even_frames(footage: Footage) -> Iterator[np.ndarray]:
    """Its frames at `even_size`. An odd last row or column is cut off, since scaling would blur every pixel."""
    size = even_size(footage.size)
    runs = footage.read(size if min(footage.size.width, footage.size.height) == 1 else None)
    return (run[:, : size.height, : size.width] for run in runs)


def _canvas(size: Size, record: Record | None, geometry: Geometry) -> Size:
    """The size at which the model works on a video."""
    if record and Size(record.width, record.height) == size:
        return record.sampled.size
    if size.width * size.height <= geometry.max_pixels and geometry.snap(size.width, size.height) == size:
        return size
    aspect = min(max(size.width / size.height, 1 / MAX_ASPECT), MAX_ASPECT)  # evening the sides can just pass a limit
    return geometry.canvas(aspect, min(geometry.short_edge, size.width, size.height))


def _silent(record: Record | None) -> bool:
    """An edit of a silent video has a sound track, of silence."""
    return bool(record and record.edits and record.edits[-1].get("silent"))
