"""What a user asks for. One type and one validation serve Python, the command line, batch files and HTTP."""

import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import numpy as np
from PIL.Image import Image
from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from h3.core.checked import Checked
from h3.core.geometry import FPS, MAX_ASPECT
from h3.core.paths import typed_path
from h3.core.sampler_names import Name, any_case
from h3.core.typed_times import Seconds

MAX_PROMPT_CHARACTERS = 20_000
MAX_REFERENCES = 12
MAX_GUIDES = 32
MAX_TAKES = 100
MAX_SECONDS = 15
MAX_SIDE = 4096
SAMPLERS: tuple[str, ...] = get_args(Name)

Task = Literal["t2va", "fl2va", "ref2va"]


@dataclass(frozen=True, eq=False)
class Sound:
    """A sound in memory."""

    samples: np.ndarray  # float (channels, N) or (N,), full scale 1
    rate: int


@dataclass(frozen=True, eq=False)
class Video:
    """A video in memory."""

    frames: np.ndarray  # uint8 (T, H, W, 3)
    fps: float = FPS
    sound: Sound | None = None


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
    start: float = Field(0, ge=0)  # seconds
    use: Literal["all", "video", "sound"] = "all"  # "video" leaves a sound track out; "sound" takes only that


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
    at: Seconds = 0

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


References = Annotated[tuple[Annotated[Reference, PlainValidator(_reference)], ...], BeforeValidator(listed)]
Guides = Annotated[tuple[Annotated[Guide, PlainValidator(_guide)], ...], BeforeValidator(listed)]
Track = Annotated[MediaFile | Sound, PlainValidator(_track)]
Loras = Annotated[tuple[str, ...], BeforeValidator(listed)]


class TimedMedia(NamedTuple):
    """One entry in the list of all that a request gives."""

    source: Picture | Reference | LatentMedia
    role: Literal["first", "last", "guide", "track", "reference"]
    at: float | None  # seconds, from the end if negative. A reference has no place on the time line


def _sampler(value: Any) -> Any:
    if value is None or callable(value) or (value := any_case(value)) in SAMPLERS:
        return value
    raise ValueError(f"choose from {', '.join(SAMPLERS)}, not {value!r:.80}.")


def _whole_seed(value: Any) -> Any:
    """Refuse a seed that may not be the one that was meant: any other number gives another clip."""
    text = str(value).strip() if isinstance(value, str | float) else ""
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        raise ValueError(f"{text:.80} may be in thousands. Write its digits alone.")
    if re.fullmatch(r"\de\d", text):  # as people type a round number. No spreadsheet writes it so
        return int(float(text))
    # A float holds whole numbers exactly only below 2**53, and a spreadsheet's 1.23E+17 keeps three digits.
    decimal = re.fullmatch(r"\+?(\d+)\.0*", text)
    if re.fullmatch(r"[\d.,]+[eE]\+?\d+", text) or (decimal and float(decimal[1]) >= 2**53):
        raise ValueError(f"{text:.80} may have lost digits. Write them all, with no point; in a spreadsheet, as text.")
    return value


Seed = Annotated[int, BeforeValidator(_whole_seed)]


def draw_seed() -> int:
    return secrets.randbits(32)


def aspect_ratio(aspect: str) -> float:
    """Width over height for "16:9", "16x9", "16/9" or "1.78"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:\s*[:x×/：]\s*(\d+(?:\.\d+)?))?", aspect)
    if not match or not float(match[2] or 1):
        raise ValueError(f"expected 'auto' or a ratio such as 16:9, not {aspect!r:.80}.")
    return float(match[1]) / float(match[2] or 1)


class Request(Checked):
    """One clip. docs/requests.md explains each field."""

    prompt: str
    first_frame: Annotated[Picture, PlainValidator(_picture)] | None = None
    last_frame: Annotated[Picture, PlainValidator(_picture)] | None = None
    references: References = ()
    guides: Guides = ()
    sound: Track | None = None
    seconds: float = Field(5, gt=0)
    aspect: str = "auto"
    short_edge: int | None = Field(None, gt=0, le=MAX_SIDE)
    width: int | None = Field(None, gt=0, le=MAX_SIDE)
    height: int | None = Field(None, gt=0, le=MAX_SIDE)
    reference_short_edge: Annotated[int, Field(gt=0, le=MAX_SIDE)] | Literal["match", "max"] | None = None
    sampler: Annotated[Any, PlainValidator(_sampler)] = None  # a name, or a function as in h3/stages/samplers.py
    steps: int | None = Field(None, ge=1, le=1000)
    seed: Seed | None = Field(None, ge=0, lt=2**64)
    loras: Loras = ()
    expand: bool = False

    @property
    def task(self) -> Task:
        if self.references:
            return "ref2va"
        return "t2va" if self.first_frame is None and self.last_frame is None else "fl2va"

    @property
    def media(self) -> list[TimedMedia]:
        """Everything that is given, in the order of its rows in the model's sequence."""
        media = [
            TimedMedia(self.first_frame, "first", 0),  # type: ignore[arg-type]
            TimedMedia(self.last_frame, "last", -1 / FPS),  # type: ignore[arg-type]
            *(TimedMedia(guide.source, "guide", guide.at) for guide in self.guides),
            *(TimedMedia(reference, "reference", None) for reference in self.references),
            TimedMedia(self.sound, "track", 0),  # type: ignore[arg-type]
        ]
        return [item for item in media if item.source is not None]

    @property
    def files(self) -> list[Path]:
        """The media that are read from disk."""
        return files_in(*(item.source for item in self.media))

    @field_validator("prompt")
    @classmethod
    def _usable_prompt(cls, prompt: str) -> str:
        # An editor's byte-order mark and line ends are not the user's words, yet would change the tokens.
        prompt = re.sub(r"\r\n?", "\n", prompt.removeprefix("\ufeff")).strip()
        if not prompt:
            raise ValueError("say what the clip should show.")
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise ValueError(f"{len(prompt):,} characters is over the limit of {MAX_PROMPT_CHARACTERS:,}.")
        if re.search("[\ud800-\udfff\0]", prompt):
            raise ValueError("holds bytes that are not text. Save it as UTF-8.")
        if marker := re.search(r"<\|(image_pad|video_pad|vision_start|vision_end)\|>", prompt):
            raise ValueError(
                f"{marker[0]} is reserved for the text encoder. Refer to media as <Picture 1> or <Video 1>."
            )
        return prompt

    @field_validator("seconds")
    @classmethod
    def _short_enough(cls, seconds: float) -> float:
        # 15 s becomes 362 frames, and a clip's own true length must be a valid request.
        if seconds * FPS > MAX_SECONDS * FPS + 2.5:
            raise ValueError(f"the model makes at most {MAX_SECONDS} s, not {seconds:g}.")
        return seconds

    @field_validator("aspect")
    @classmethod
    def _known_aspect(cls, aspect: str) -> str:
        aspect = aspect.strip().lower()
        if aspect != "auto" and not 1 / MAX_ASPECT <= aspect_ratio(aspect) <= MAX_ASPECT:
            raise ValueError(f"{aspect:.80} is outside the model's range, 1:{MAX_ASPECT} to {MAX_ASPECT}:1.")
        return aspect

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.guides) > MAX_GUIDES:
            raise ValueError(f"A clip takes at most {MAX_GUIDES} guides, not {len(self.guides)}.")
        if len(self.references) > MAX_REFERENCES:
            raise ValueError(f"The model takes at most {MAX_REFERENCES} references, not {len(self.references)}.")
        if (self.width is None) != (self.height is None):
            raise ValueError("Give both width and height, or neither.")
        if self.width is not None and (self.aspect != "auto" or self.short_edge is not None):
            raise ValueError("Give either width and height, or aspect and short_edge.")
        return self
