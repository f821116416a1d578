"""What an MP4 or a file of latents says about how it was made. docs/formats.md describes it."""

import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from h3.config.presets import load_settings, preset_in
from h3.config.settings import Settings
from h3.errors import InputError
from h3.media import read_record
from h3.request import MediaFile, Request

FORMAT = 1

# These describe a machine, may name a private server, and do not change the clip.
_LOCAL_SETTINGS = {"parallel", "expansion", "memory"}
_BESIDE_PRESETS = ("dtype", "kernels", "files", "mp4")
_SHAPE_A_PROMPT = {"prompt", "expand", "seconds", "first_frame", "last_frame", "references"}
_IN_MEMORY = {"in_memory": True}


@dataclass(frozen=True)
class Record:
    model: str
    request: dict[str, Any]  # Request's fields as JSON, with the seed and the steps filled in
    settings: dict[str, Any]
    width: int
    height: int
    frames: int
    attention: str = ""  # the back end that ran
    approximations: list[str] = field(default_factory=list)
    expanded_prompt: str | None = None  # what the model read, if that was not the request's prompt
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, mp4: str | os.PathLike[str]) -> "Record":
        return cls.from_json(read_record(Path(mp4)), mp4)

    @classmethod
    def from_json(cls, stored: dict[str, Any], source: object) -> "Record":
        if (version := stored.get("format")) != FORMAT:
            raise InputError(f"{source} has format {version!r}, and this release of h3 reads format {FORMAT}.")
        try:
            record = cls(**{entry.name: stored[entry.name] for entry in fields(cls)})
        except KeyError as key:
            raise InputError(f"The record in {source} lacks {key}.") from None
        if not (isinstance(record.request, dict) and isinstance(record.settings, dict)):
            raise InputError(f"The record in {source} is damaged.")
        return record

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    def to_request(self, **changes: Any) -> Request:
        """The request that makes this clip again. A change displaces the stored fields that it cannot go with."""
        stored = dict(self.request)
        # An expanded prompt is reused while its times and labels still hold.
        if self.expanded_prompt and all(changes[name] == stored[name] for name in changes.keys() & _SHAPE_A_PROMPT):
            stored |= {"prompt": self.expanded_prompt, "expand": False}
            changes = {name: value for name, value in changes.items() if name not in ("prompt", "expand")}
        given = {name for name, value in changes.items() if value}
        if given & {"width", "height"}:
            stored |= {"aspect": "auto", "short_edge": None}
        if given & {"aspect", "short_edge"} and stored.get("width"):
            edge = min(self.width, self.height)
            stored |= {"width": None, "height": None, "aspect": f"{self.width}:{self.height}", "short_edge": edge}
        if "references" in given:
            stored |= {"first_frame": None, "last_frame": None}
        if given & {"first_frame", "last_frame"}:
            stored["references"] = []
        stored |= changes
        for name, value in stored.items():
            if value == _IN_MEMORY or (isinstance(value, list) and _IN_MEMORY in value):
                raise InputError(f"This clip's {name} came from memory, not from a file. Give it again.")
        return Request(**stored)

    def to_settings(self, preset: str | None = None, config: Path | None = None, **overrides: Any) -> Settings:
        """The stored settings, as `load_settings` would lay others over them. A preset replaces what presets set."""
        stored = Settings(**self.settings)
        if preset := preset or (preset_in(config) if config else None):
            stored = load_settings(preset).replace(**{name: getattr(stored, name) for name in _BESIDE_PRESETS})
        return load_settings(stored, config, **overrides)


def request_json(request: Request) -> dict[str, Any]:
    """Paths become absolute, so that the clip can be made again from any folder."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, MediaFile):
            return {name: plain(item) for name, item in value}
        if isinstance(value, Path):
            return str(value.absolute())
        return value if value is None or isinstance(value, str | int | float) else dict(_IN_MEMORY)

    return {name: plain(value) for name, value in request}


def settings_json(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=_LOCAL_SETTINGS)
