"""The pictures, videos and sounds that an order can give, and the forms in which users may write them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from PIL.Image import Image
from pydantic import BeforeValidator, Field, PlainValidator

from h3.core.checked import Checked
from h3.core.geometry import FPS
from h3.core.paths import typed_path
from h3.core.typed_times import Seconds


@dataclass(frozen=True, eq=False)
class Sound:
    """A sound in memory."""

    samples: np.ndarray
    """Float (channels, N) or (N,), with a full scale of 1."""
    rate: int
    """Samples a second."""


@dataclass(frozen=True, eq=False)
class Video:
    """A video in memory."""

    frames: np.ndarray
    """uint8 (T, H, W, 3), in RGB."""
    fps: float = FPS
    """Frames a second. Any rate is resampled to the model's 24."""
    sound: Sound | None = None
    """Its sound track, if it has one."""


@dataclass(frozen=True, eq=False)
class LatentMedia:
    """A picture and its sound that are latents already, as the end of a film is when it guides the next window."""

    video: np.ndarray  # float32 (channels, t, h, w)
    audio: np.ndarray  # float32 (2, latents, channels)


def local_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"expected a file's path or a media object, not {type(value).__name__}.")
    text = os.fspath(value)
    if re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE):
        raise ValueError(f"{text!r:.80} is a URL. Download it and give the file's path.")
    # The other lone surrogates stand for bytes of a name that is not UTF-8.
    if not text.strip() or re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise ValueError(f"{text!r} is not a file's path.")
    return typed_path(text)


class MediaFile(Checked):
    """A reference file with a choice of what to take from it. A bare path takes everything from the start."""

    path: Annotated[Path, PlainValidator(local_path)]
    """A picture, a video or a sound."""
    start: float = Field(0, ge=0)
    """The second from which it is read."""
    use: Literal["all", "video", "sound"] = "all"
    """Of a video, "video" leaves the sound track out, and "sound" takes only that."""

    if TYPE_CHECKING:

        def __init__(
            self, *, path: str | os.PathLike[str], start: float = 0, use: Literal["all", "video", "sound"] = "all"
        ) -> None: ...


Picture = Path | Image
Reference = MediaFile | Image | Video | Sound


def _picture(value: Any) -> Picture:
    return value if isinstance(value, Image) else local_path(value)


def _reference(value: Any) -> Reference:
    if isinstance(value, MediaFile | Image | Video | Sound):
        return value
    return MediaFile(**value) if isinstance(value, dict) else MediaFile(path=local_path(value))


def _guide_source(value: Any) -> Reference | LatentMedia:
    return value if isinstance(value, LatentMedia) else _reference(value)


class Guide(Checked):
    """A picture, clip or sound, pinned at a time in the clip. A negative time counts from the end."""

    source: Annotated[Reference | LatentMedia, PlainValidator(_guide_source)]
    """A file's path, a MediaFile, a PIL image, a Video or a Sound."""
    at: Seconds = 0
    """The second at which it starts, from the end if negative."""

    def __init__(self, /, source: Any = None, at: Any = 0, **others: Any) -> None:
        super().__init__(source=source, at=at, **others)


def _guide(value: Any) -> Guide:
    if isinstance(value, Guide):
        return value
    if isinstance(value, dict):
        return Guide(**value)
    if isinstance(value, str) and (typed := re.fullmatch(r"(.+)@([^@/\\]+)", value, re.DOTALL)):
        return Guide(typed[1].strip(), typed[2])
    raise ValueError(f"expected FILE@SECONDS, such as kite.png@2.5, or an h3.Guide, not {value!r:.80}.")


def _track(value: Any) -> MediaFile | Sound:
    if isinstance(found := _reference(value), MediaFile | Sound):
        return found
    raise ValueError(f"expected a file's path or an h3.Sound, not {type(value).__name__}.")


def listed(value: Any) -> Any:
    """One item stands for a list of one."""
    if value is None:
        return ()
    items = value if isinstance(value, list | tuple) else (value,)
    return tuple(os.fspath(item) if isinstance(item, os.PathLike) else item for item in items)


def files_in(*media: object) -> list[Path]:
    """The paths among pictures, references, guides and sounds."""
    sources = (item.source if isinstance(item, Guide) else item for item in media)
    return [
        item.path if isinstance(item, MediaFile) else item for item in sources if isinstance(item, MediaFile | Path)
    ]


Keyframe = Annotated[Picture, PlainValidator(_picture)]
References = Annotated[tuple[Annotated[Reference, PlainValidator(_reference)], ...], BeforeValidator(listed)]
Guides = Annotated[tuple[Annotated[Guide, PlainValidator(_guide)], ...], BeforeValidator(listed)]
Track = Annotated[MediaFile | Sound, PlainValidator(_track)]


class TimedMedia(NamedTuple):
    """One entry in the list of all that a request gives."""

    source: Picture | Reference | LatentMedia
    role: Literal["first", "last", "guide", "track", "reference"]
    at: float | None  # seconds, from the end if negative. A reference has no place on the time line
