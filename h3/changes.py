"""What a user asks to have done to a take. As with Request, one validation serves every way in. No torch."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from PIL.Image import Image
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from h3.core.checked import Checked
from h3.core.sampler_names import any_case
from h3.core.typed_times import Seconds, Span
from h3.request import Guides, Loras, References, Request, Seed, Track, Video, files_in, local_path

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

    source: Annotated[Any, PlainValidator(_source)]  # a Clip, Latents, or the path of either or of any video
    prompt: str | None = None
    references: References | None = None
    loras: Loras | None = None
    sampler: Any = None
    steps: int | None = None
    seed: Seed | None = None
    expand: bool | None = None

    @property
    def kind(self) -> str:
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
        Request(**{"prompt": "The source's own."} | self.given)
        return self


class Edit(Change):
    """Make part of a clip again. docs/editing.md explains each field."""

    during: Span | None = None
    mask: Annotated[Any, PlainValidator(_mask)] | None = None  # white is made again
    keep: Annotated[Literal["picture", "sound"], BeforeValidator(any_case)] | None = None
    strength: Strength | None = None
    context: Annotated[Seconds, Field(ge=0)] | None = None  # on each side of the span, that the model is shown
    guides: Guides = ()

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
    guides: Guides = ()
    sound: Track | None = None


class Upscale(Change):
    """The same take, larger."""

    short_edge: int = Field(MAX_UPSCALED_EDGE, gt=0, le=MAX_UPSCALED_EDGE)
    strength: Strength = 0.35
    upscaler: Annotated[str | os.PathLike[str], PlainValidator(_upscaler)] = "auto"  # or "pixels", or a file
