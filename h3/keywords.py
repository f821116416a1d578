"""What each order takes, for editors and type checkers.

A field's own type is what it holds once it is checked: a Path, or a tuple. Callers may also give a string, or a list.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from PIL.Image import Image

from h3.events import Flag, Progress
from h3.request_media import Guide, MediaFile, Sound, Video

_File = str | os.PathLike[str]
_Time = float | str  # seconds, or a time such as "1:30"
_Reference = _File | MediaFile | Image | Video | Sound | dict[str, Any]
_References = Sequence[_Reference] | _Reference | None
_Guides = Sequence[Guide | str | dict[str, Any]] | Guide | None
_Track = _File | MediaFile | Sound | None


class _SamplingKeywords(TypedDict, total=False):
    references: _References
    sampler: str | Callable[[Any], Any] | None
    steps: int | None
    seed: int | None
    loras: Sequence[_File] | _File | None
    expand: bool


class _FreshKeywords(_SamplingKeywords, total=False):
    sound: _Track
    aspect: str
    short_edge: int | None
    width: int | None
    height: int | None
    reference_short_edge: int | Literal["match", "max"] | None


class RequestKeywords(_FreshKeywords, total=False):
    first_frame: _File | Image | None
    last_frame: _File | Image | None
    guides: _Guides
    seconds: float


class StoryKeywords(_FreshKeywords, total=False):
    folder: _File | None


class ShotKeywords(TypedDict, total=False):
    seconds: _Time
    join: Literal["cut", "continue"]
    name: str | None
    guides: _Guides
    references: _References
    seed: int | None


class EditKeywords(_SamplingKeywords, total=False):
    during: tuple[_Time | None, _Time | None] | str | None
    mask: _File | Image | Video | np.ndarray | None
    keep: Literal["picture", "sound"] | None
    strength: float | None
    context: _Time | None
    guides: _Guides


class ExtendKeywords(_SamplingKeywords, total=False):
    seconds: _Time
    guides: _Guides
    sound: _Track


class UpscaleKeywords(_SamplingKeywords, total=False):
    short_edge: int
    strength: float
    upscaler: _File


class RunKeywords(TypedDict, total=False):
    output: _File | None
    keep_latents: bool
    on_progress: Callable[[Progress], None] | None
    cancel: Flag | None
    on_estimate: Callable[[int, Any], None] | None


class EditCall(EditKeywords, RunKeywords): ...


class ExtendCall(ExtendKeywords, RunKeywords): ...


class UpscaleCall(UpscaleKeywords, RunKeywords): ...
