"""What can be known of a take without the model: its size, its length, and how it was made. No torch."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from h3.changes import MAX_FILM_SECONDS, Change
from h3.core.geometry import FPS, Geometry, Size
from h3.errors import InputError
from h3.inputs.canvas import checked_aspect
from h3.media import Footage
from h3.media.files import blame, printable
from h3.record import Record, Sampled, came_from_memory, files_named
from h3.request import Request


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
        name = printable(path.name) if path else "The clip"
        return cls(name, path, Size(record.width, record.height), record.frames, True, record, record.sampled)

    @classmethod
    def of_footage(cls, footage: Footage, geometry: Geometry, *, pad_start: bool = False) -> "TakeFacts":
        """The model takes 17n + 5 frames, so the last is held for the rest; or with `pad_start`, the first."""
        path, frames, record = footage.path, footage.frames, None
        size = Size(footage.size.width // 2 * 2, footage.size.height // 2 * 2)  # as an MP4 needs
        with blame(path):
            if frames == 1:
                raise InputError("it is a still picture. To bring it to life, give it to generate as the first frame.")
            if frames > MAX_FILM_SECONDS * FPS + geometry.chunk_frames:
                raise InputError(f"it lasts {frames / FPS:.0f} s, and h3 edits at most {MAX_FILM_SECONDS}. Trim it.")
            aspect = checked_aspect(footage.size.width / footage.size.height)
        with suppress(InputError):
            record = Record.read(path)
        unchanged = record and (record.width, record.height, record.frames) == (size.width, size.height, frames)
        canvas = record.sampled.size if record and unchanged else size
        too_large = not unchanged and size.width * size.height > geometry.max_pixels
        if too_large or geometry.snap(canvas.width, canvas.height) != canvas:
            canvas = geometry.canvas(aspect, min(geometry.short_edge, size.width, size.height))
        padded = geometry.frames(frames / FPS)
        sampled = Sampled(canvas.width, canvas.height, padded, padded - frames if pad_start else 0)
        return cls(printable(path.name), path, size, frames, footage.has_sound, record, sampled)

    @property
    def seconds(self) -> float:
        return self.frames / FPS

    def request(self, change: Change, inherit: tuple[str, ...] = (), **fields: Any) -> tuple[Request, list[str]]:
        """The request for a change to this take, and warnings. `inherit` names stored fields beyond the usual."""
        record, given, warnings = self.record, change.given, []
        stored = record.request if record else {}
        if "prompt" not in given and not stored.get("prompt"):
            raise InputError(f"{self.name} was not made by h3, so it has no prompt. Say what it should show.")
        own = {
            name: stored[name] for name in ("references", "reference_short_edge", "loras", *inherit) if stored.get(name)
        }
        for name in [name for name in own if name not in given and name != "loras"]:
            if came_from_memory(own[name]) or not all(file.is_file() for file in files_named(own[name])):
                warnings.append(
                    f"{self.name} is changed without its {name.replace('_', ' ')}, which h3 cannot read now."
                )
                del own[name]
        if record and "prompt" not in given:
            # An expanded prompt names times and pictures, so it holds only while they do.
            holds = "first_frame" in inherit and not warnings and "references" not in given
            own |= (
                {"prompt": record.expanded_prompt}
                if holds and record.expanded_prompt
                else {"prompt": stored["prompt"], "expand": bool(record.expanded_prompt)}
            )
        if "guides" in fields:
            fields["guides"] = [*own.get("guides", ()), *fields["guides"]]
        return Request(**own | given | fields), warnings
