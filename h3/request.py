"""What a user asks for. One type and one validation serve Python, the command line, batch files and HTTP."""

import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack, get_args

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from h3.core.checked import Checked
from h3.core.geometry import FPS, MAX_ASPECT
from h3.core.sampler_names import Name, any_case
from h3.keywords import RequestKeywords
from h3.request_media import (  # noqa: F401 (programs import the media's classes from here too)
    Guide,
    Guides,
    Keyframe,
    MediaFile,
    References,
    Sound,
    TimedMedia,
    Track,
    Video,
    files_in,
    listed,
)

MAX_PROMPT_CHARACTERS = 20_000
MAX_REFERENCES = 12
MAX_GUIDES = 32
MAX_TAKES = 100
MAX_SECONDS = 15
MAX_SIDE = 4096
SAMPLERS: tuple[str, ...] = get_args(Name)

Task = Literal["t2va", "fl2va", "ref2va"]
Loras = Annotated[tuple[str, ...], BeforeValidator(listed)]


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
    """One clip to make. Only `prompt` is needed, and bad input raises InputError at once.

        h3.Request(prompt="The kite rises", first_frame="kite.jpg", seconds=8, seed=0)

    It cannot be changed: `replace` gives a changed copy. docs/requests.md has more.
    """

    prompt: str
    """What the clip shows and how it sounds, in plain words or in H3's structured form."""
    first_frame: Keyframe | None = None
    """A picture to start on: a path or a PIL image."""
    last_frame: Keyframe | None = None
    """A picture to end on: a path or a PIL image."""
    references: References = ()
    """Pictures, videos and sounds, which the prompt cites as <Picture 1>, <Video 1> and <Audio 1>."""
    guides: Guides = ()
    """Pictures, clips and sounds that are pinned at a time: each an h3.Guide, or "FILE@SECONDS"."""
    sound: Track | None = None
    """A track that the picture is made to, and that the MP4 then carries."""
    seconds: float = Field(5, gt=0)
    """4 to 15, raised to 17n + 5 frames at 24 fps. A shorter draft runs with a warning."""
    aspect: str = "auto"
    """From "1:4" to "4:1". "auto" follows the keyframe, else it is 16:9."""
    short_edge: int | None = Field(None, gt=0, le=MAX_SIDE)
    """In pixels. None is the model's own: 768 for the released one."""
    width: int | None = Field(None, gt=0, le=MAX_SIDE)
    """With `height`, an explicit canvas in place of `aspect` and `short_edge`. Both are multiples of 32."""
    height: int | None = Field(None, gt=0, le=MAX_SIDE)
    """Goes with `width`."""
    reference_short_edge: Annotated[int, Field(gt=0, le=MAX_SIDE)] | Literal["match", "max"] | None = None
    """In pixels; "match" for the canvas's area; or "max" for the model's size, but never enlarged. None is its size."""
    sampler: Annotated[Any, PlainValidator(_sampler)] = None
    """A name such as "res_multistep", or a function from an h3.Step to the next latents. None is the preset's."""
    steps: int | None = Field(None, ge=1, le=1000)
    """Forward passes of the DiT. None is the preset's."""
    seed: Seed | None = Field(None, ge=0, lt=2**64)
    """None draws one, which `Clip.seed` then gives."""
    loras: Loras = ()
    """Each a "FILE" or "FILE:SCALE"."""
    expand: bool = False
    """Whether to rewrite the prompt in H3's structured form first."""

    if TYPE_CHECKING:

        def __init__(self, *, prompt: str, **fields: Unpack[RequestKeywords]) -> None: ...

    @property
    def task(self) -> Task:
        """ref2va with references, fl2va with only keyframes, and else t2va."""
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
