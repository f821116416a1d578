"""What an MP4 or a file of latents says about how it was made. docs/formats.md describes it."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from h3.config.presets import load_settings, preset_in
from h3.config.settings import INT8_DECODER, OTHER_DECODER, Settings
from h3.core.checked import Checked
from h3.core.geometry import Size
from h3.core.paths import typed_path
from h3.core.versions import check_version
from h3.errors import InputError
from h3.media import read_record
from h3.request import Request

FORMAT = 2
IN_MEMORY = {"in_memory": True}

# These describe a machine, may name a private server, and do not change the clip.
_LOCAL_SETTINGS = {"parallel", "expansion", "memory"}
_WORDS = ("prompt", "name")  # a user's text, which is no path even if it starts with a slash
_BESIDE_PRESETS = ("dtype", "kernels", "files", "mp4")
_SHAPE_A_PROMPT = {"prompt", "expand", "seconds", "first_frame", "last_frame", "references"}


@dataclass(frozen=True)
class Sampled:
    """The size and length of a clip's latents. A video from elsewhere has others than the model can take."""

    width: int
    height: int
    frames: int
    lead: int = 0  # frames of padding before the clip's first

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)


@dataclass(frozen=True)
class Record:
    """How a clip was made. Its MP4 and its latents both store this, and `to_request` makes it again."""

    model: str
    """A Hub id, a folder or "demo"."""
    request: dict[str, Any]
    """Request's fields as JSON, with the seed, the sampler and the steps filled in."""
    settings: dict[str, Any]
    """Those that decide the clip, as JSON."""
    width: int
    """Of the clip, in pixels."""
    height: int
    """Of the clip, in pixels."""
    frames: int
    """How many the clip has, at 24 a second."""
    attention: str = ""
    """The back end that ran."""
    approximations: list[str] = field(default_factory=list)
    """Whatever departed from the model's own maths, by name."""
    expanded_prompt: str | None = None
    """What the model read, if that was not the request's prompt."""
    warnings: list[str] = field(default_factory=list)
    """What the job changed in its inputs, or doubted."""
    edits: list[dict[str, Any]] = field(default_factory=list)
    """What was done beyond the request, the oldest first."""
    canvas: Sampled | None = None
    """The size and length of the latents, if not the clip's own."""
    source_pixels: bool = False
    """Whether some of the picture comes from another file, so that the latents only approximate it."""
    revisions: dict[str, str] = field(default_factory=dict)
    """By Hub id, the commit that the model came from."""

    @classmethod
    def read(cls, mp4: str | os.PathLike[str]) -> "Record":
        """From a clip of h3's. A file that holds no record raises InputError."""
        return cls.from_json(read_record(typed_path(mp4)), mp4)

    @classmethod
    def from_json(cls, stored: object, source: object) -> "Record":
        """Format 1 lacks only keys that have defaults."""
        if not isinstance(stored, dict):
            raise InputError(f"The record in {source} is damaged.")
        check_version(stored.get("format"), FORMAT, source)
        try:
            return _validator().validate_python(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            fault = "lacks" if problem["type"] == "missing" else "is damaged at"
            raise InputError(f"The record in {source} {fault} {problem['loc'][0]!r}.") from None

    def to_json(self) -> dict[str, Any]:
        """As it is stored, with its format's version."""
        return {"format": FORMAT, **asdict(self)}

    @property
    def sampled(self) -> Sampled:
        """The size and length that the latents cover."""
        return self.canvas or Sampled(self.width, self.height, self.frames)

    def framed(self, size: Size, frames: int, sampled: Sampled) -> "Record":
        """For a clip of this size and length, whose latents cover `sampled`."""
        canvas = None if sampled == Sampled(size.width, size.height, frames) else sampled
        return replace(self, width=size.width, height=size.height, frames=frames, canvas=canvas)

    def decoded_with(self, settings: Settings) -> "Record":
        """Latents may be decoded under other settings than they were sampled with, and the clip must say so."""
        files, stored = self.settings.get("files") or {}, dict(self.settings)
        if (stored.pop("decoder_bits", 16), files.get("decoder")) == (settings.decoder_bits, settings.files.decoder):
            return self
        stored |= settings.model_dump(include={"decoder_bits"})
        stored["files"] = {key: files[key] for key in files if key != "decoder"}
        stored["files"] |= settings.files.model_dump(include={"decoder"})
        others = [name for name in self.approximations if name not in (INT8_DECODER, OTHER_DECODER)]
        return replace(self, settings=stored, approximations=others + settings.decoder_approximations)

    @property
    def files(self) -> list[Path]:
        """Those that the clip was made from, and so must not replace."""
        last = self.edits[-1] if self.edits else {}
        return files_named([self.request, *(last.get(key) for key in ("source", "mask", "guides", "track", "story"))])

    def to_request(self, **changes: Any) -> Request:
        """The request that makes this clip again. A change displaces the stored fields that it cannot go with."""
        stored = dict(self.request)
        # An expanded prompt is reused while its times and labels still hold.
        if self.expanded_prompt and all(changes[name] == stored.get(name) for name in changes.keys() & _SHAPE_A_PROMPT):
            stored |= {"prompt": self.expanded_prompt, "expand": False}
            changes = {name: value for name, value in changes.items() if name not in ("prompt", "expand")}
        given = {name for name, value in changes.items() if value}
        if given & {"width", "height"}:
            stored |= {"aspect": "auto", "short_edge": None}
        if given & {"aspect", "short_edge"} and stored.get("width"):
            edge = min(self.width, self.height)
            stored |= {"width": None, "height": None, "aspect": f"{self.width}:{self.height}", "short_edge": edge}
        # A clip that had only one of the two is most likely being turned into the other task.
        if not (stored.get("references") and (stored.get("first_frame") or stored.get("last_frame"))):
            if "references" in given:
                stored |= {"first_frame": None, "last_frame": None}
            if given & {"first_frame", "last_frame"}:
                stored["references"] = []
        stored |= changes
        for name, value in stored.items():
            if came_from_memory(value):
                raise InputError(f"This clip's {name} came from memory, not from a file. Give it again.")
        return Request(**stored)

    def to_settings(self, preset: str | None = None, config: Path | None = None, **overrides: Any) -> Settings:
        """The stored settings, as `load_settings` would lay others over them. A preset replaces what presets set."""
        stored = Settings(**self.settings)
        if self.revisions:  # the commit itself, where the settings named a branch or nothing
            stored = stored.replace(files=stored.files.replace(revision=None, revisions=self.revisions))
        if preset := preset or (preset_in(config) if config else None):
            stored = load_settings(preset).replace(**{name: getattr(stored, name) for name in _BESIDE_PRESETS})
        # Another sampler or turbo LoRA brings its own steps, unless steps come with it.
        changed = load_settings(stored.without_steps(), config, **overrides)
        if (changed.sampler, changed.turbo) != (stored.sampler, stored.turbo):
            return changed
        return load_settings(stored, config, **overrides)

    def again(self, changes: dict[str, Any], settings: Settings) -> Request:
        """`to_request`, less the stored steps and sampler where they would win over new settings or a new LoRA."""
        stored = Settings(**self.settings)
        if settings.sampler != stored.sampler:
            changes = {"sampler": None} | changes
        if "loras" in changes or not settings.steps_given or settings.steps != stored.steps:
            changes = {"steps": None} | changes
        return self.to_request(**changes)


def came_from_memory(value: Any) -> bool:
    return any(leaf == IN_MEMORY for leaf in _leaves(value))


def files_named(value: Any) -> list[Path]:
    """The paths in part of a record."""
    return [Path(text) for text in _leaves(value) if isinstance(text, str) and Path(text).is_absolute()]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list) and value != IN_MEMORY:
        for item in [value[key] for key in value if key not in _WORDS] if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def as_json(value: Any) -> Any:
    """Paths become absolute, so that the clip can be made again from any folder."""
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    if isinstance(value, Checked):
        return {name: as_json(item) for name, item in value}
    if isinstance(value, Path):
        return str(value.absolute())
    return value if value is None or isinstance(value, str | int | float) else dict(IN_MEMORY)


def request_json(request: Request) -> dict[str, Any]:
    return as_json(request)


def settings_json(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=_LOCAL_SETTINGS)


@cache
def _validator() -> TypeAdapter[Record]:
    """Building it takes far longer than using it, and a batch reads a record for each clip."""
    return TypeAdapter(Record)
