"""What a user asks to have done to a take. As with Request, one validation serves every way in. No torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

import numpy as np
from PIL.Image import Image
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from h3.core.checked import Checked
from h3.core.sampler_names import any_case
from h3.core.typed_times import Seconds, Span
from h3.keywords import EditKeywords, ExtendKeywords, UpscaleKeywords
from h3.request import Loras, Request, Seed
from h3.request_media import Guides, References, Track, Video, files_in, local_path

MAX_FILM_SECONDS = 600
MAX_UPSCALED_EDGE = 1440

Strength = Annotated[float, Field(gt=0, le=1)]


def _source(value: Any) -> Any:
    """Clip and Latents need torch, so they are known here by what they have."""
    if hasattr(value, "record"):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"expected a Clip, Latents or a file's path, not {type(value).__name__}.")
    return local_path(value)


def _mask(value: Any) -> Any:
    return value if isinstance(value, Image | Video | np.ndarray) else local_path(value)


def _upscaler(value: Any) -> Any:
    return value if value in ("auto", "pixels") else local_path(value)


class Change(Checked):
    """What every change takes. A prompt, references or LoRAs that are left out are the source's own."""

    source: Annotated[Any, PlainValidator(_source)]
    """A Clip, Latents, or the path of either or of any video."""
    prompt: str | None = None
    """What the new part shows and how it sounds. None is the source's own."""
    references: References | None = None
    """As in a Request. None is the source's own, and () is none."""
    loras: Loras | None = None
    """As in a Request. None is the source's own, and () is none."""
    sampler: Any = None
    """A name, or a function from an h3.Step to the next latents. None is the settings'."""
    steps: int | None = None
    """Of the whole schedule, of which a strength runs a share. None is the settings'."""
    seed: Seed | None = None
    """None draws one, but an upscale keeps the source's."""
    expand: bool | None = None
    """Whether to rewrite the prompt in H3's structured form first."""

    @property
    def kind(self) -> str:
        """One of edit, extend and upscale."""
        return type(self).__name__.lower()

    @property
    def given(self) -> dict[str, Any]:
        """Those of Request's fields that this change sets."""
        shared = (name for name in Change.model_fields if name != "source")
        return {name: getattr(self, name) for name in shared if getattr(self, name) is not None}

    @property
    def files(self) -> list[Path]:
        """All that is read from disk, and so must not be written."""
        return files_in(*(item for _, value in self for item in (value if isinstance(value, tuple) else (value,))))

    @model_validator(mode="after")
    def _valid_in_a_request(self) -> Self:
        given = self.given
        Request(prompt=given.pop("prompt", "The source's own."), **given)
        return self


class Edit(Change):
    """Make part of a clip again. docs/editing.md explains each field."""

    during: Span | None = None
    """The span to make again, in seconds: (2, 3.5) or "2-3.5". An end of None is the clip's."""
    mask: Annotated[Any, PlainValidator(_mask)] | None = None
    """A picture, a video or an array in the clip's shape: white where the clip is made again, and grey for partly."""
    keep: Annotated[Literal["picture", "sound"], BeforeValidator(any_case)] | None = None
    """With "picture" only the sound is made, and with "sound" only the picture."""
    strength: Strength | None = None
    """The share of the steps to run, from the last back. Less stays nearer to the source."""
    context: Annotated[Seconds, Field(ge=0)] | None = None
    """Seconds on each side of the span that the model is shown. None is all of a clip, and 2.5 s of a film."""
    guides: Guides = ()
    """Pictures, clips and sounds, pinned at the clip's own times."""

    if TYPE_CHECKING:

        def __init__(self, *, source: Any, prompt: str | None = None, **fields: Unpack[EditKeywords]) -> None: ...

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.during is None and self.mask is None and self.keep is None and self.strength is None:
            raise ValueError("Say what to change: a span (during), a region (mask), what to keep, or a strength.")
        if self.keep == "picture" and self.mask is not None:
            raise ValueError(
                "A mask marks part of the picture to make again, so it cannot go with keeping the picture."
            )
        return self


class Extend(Change):
    """Add to the end of a clip. The times of `guides` and `sound` count from where the source ends."""

    seconds: Annotated[Seconds, Field(gt=0, le=MAX_FILM_SECONDS)] = 5
    """How many to add, raised to a multiple of 17 frames."""
    guides: Guides = ()
    """Pictures, clips and sounds, pinned at times in the new part."""
    sound: Track | None = None
    """A track that the new part is made to, and that the MP4 then carries."""

    if TYPE_CHECKING:

        def __init__(self, *, source: Any, prompt: str | None = None, **fields: Unpack[ExtendKeywords]) -> None: ...


class Upscale(Change):
    """The same take, larger."""

    short_edge: int = Field(MAX_UPSCALED_EDGE, gt=0, le=MAX_UPSCALED_EDGE)
    """Of the result, in pixels."""
    strength: Strength = 0.35
    """The share of the steps to run again at the new size. Less stays nearer to the source."""
    upscaler: Annotated[str | os.PathLike[str], PlainValidator(_upscaler)] = "auto"
    """A latent upscaler's file; "auto" for the published one, which is downloaded; or "pixels" to do without."""

    if TYPE_CHECKING:

        def __init__(self, *, source: Any, prompt: str | None = None, **fields: Unpack[UpscaleKeywords]) -> None: ...
