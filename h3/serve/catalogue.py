"""All that a client may choose from, and the translation between its names and the server's paths."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from h3.bodies import map_media
from h3.changes import Change, Edit, Extend, Upscale
from h3.checkpoint.loras.choose import lora_folders, loras_in, split_scale
from h3.checkpoint.model_configs import find_model
from h3.config.presets import for_many_jobs, load_settings, overlay, preset_names
from h3.config.settings import Settings
from h3.errors import InputError
from h3.planning.recipe import MAX_LORAS
from h3.record import as_json
from h3.request import Request
from h3.serve.serve_options import ServeOptions
from h3.serve.stored_job import StoredOrder
from h3.serve.uploads import Uploads
from h3.story import Story

KEYFRAMES = ("first_frame", "last_frame")
CHANGES: dict[str, type[Edit | Extend | Upscale]] = {"edit": Edit, "extend": Extend, "upscale": Upscale}

AnyOrder = TypeVar("AnyOrder", bound=Request | Change | Story)

_UNREAD = Path("unread")
_OF_THE_SERVER = {"files", "memory", "parallel", "expansion"}  # settings that a stored job does not keep


class Catalogue:
    def __init__(self, options: ServeOptions, uploads: Uploads) -> None:
        self._options, self._uploads = options, uploads
        self.presets = preset_names()
        self._settings = {name: self._load(name) for name in self.presets}
        usual = self._load(options.preset)
        self.preset = options.preset or next(name for name in self.presets if self._settings[name] == usual)
        self.configs = find_model(options.model, files=usual.files)
        self.geometry = self.configs.geometry
        self.model = Path(self.configs.name).name if Path(self.configs.name).is_absolute() else self.configs.name
        self.weights = [self.configs.name, *self.configs.files.weights]

    def settings(self, preset: str | None = None, overrides: dict[str, Any] | None = None) -> Settings:
        if preset is not None and preset not in self.presets:
            raise InputError(f"Unknown preset {preset!r:.40}. Choose from {', '.join(self.presets)}.")
        base = self._settings[preset or self.preset]
        return Settings(**overlay(base.model_dump(), overrides)) if overrides else base

    @staticmethod
    def to_store(settings: Settings) -> dict[str, Any]:
        return settings.model_dump(mode="json", exclude=_OF_THE_SERVER)

    def settings_of(self, order: StoredOrder) -> Settings:
        """Those that the job was accepted with, whatever the server's config has become since."""
        if order.settings is None:
            return self.settings(order.preset, order.overrides)
        usual = self.settings(order.preset if order.preset in self.presets else None)
        return Settings(**order.settings | usual.model_dump(include=_OF_THE_SERVER))

    def lacks(self, order: StoredOrder) -> str | None:
        """Why this server, as it was started, cannot make a job that it or an earlier one accepted."""
        if order.model != self.model or order.weights not in (None, self.weights):
            then, now = " with ".join(order.weights or [order.model]), " with ".join(self.weights)
            return f"This was queued for {then}, and the server now runs {now}."
        try:
            self.settings_of(order)
            self._lora_paths(order.request.get("loras") or [])
        except InputError as error:
            return str(error)
        return None

    def loras(self) -> dict[str, Path]:
        """By name. Read afresh, so that a new file needs no restart."""
        folders = reversed(lora_folders(self.configs))  # the first wins
        return {path.relative_to(folder).as_posix(): path for folder in folders for path in loras_in(folder)}

    def request(self, fields: dict[str, Any]) -> Request:
        """From Request's fields with uploads for files and names for LoRAs, as jobs are stored."""
        return self.order(Request, fields | {"loras": fields.get("loras") or []})

    def order(
        self, kind: type[AnyOrder], fields: dict[str, Any], resolve: Callable[[Any], Path] | None = None
    ) -> AnyOrder:
        """Likewise for any kind, with `resolve` for files that are not yet uploads. A change has no true source yet."""
        if (loras := fields.get("loras")) is not None:
            loras = [loras] if loras and isinstance(loras, str) else loras or []
            if not isinstance(loras, list) or len(loras) > MAX_LORAS:
                raise InputError(f"loras: expected a list of at most {MAX_LORAS} names.")
            fields = fields | {"loras": self._lora_paths(loras)}
        if issubclass(kind, Change):
            fields = fields | {"source": _UNREAD}
        return _with_media(kind, fields, resolve or (lambda uri: self._uploads.path(str(uri))))

    def fields(self, order: Request | Change | Story) -> dict[str, Any]:
        """The inverse of `order`."""
        fields = map_media(as_json(order), lambda path: self._uploads.uri(Path(path)))
        if order.loras:
            names = {str(path): name for name, path in self.loras().items()}
            fields["loras"] = [f"{names[path]}:{scale}" for path, scale in map(split_scale, order.loras)]
        return {name: value for name, value in fields.items() if name not in ("source", "folder")}

    @staticmethod
    def with_media(fields: dict[str, Any], resolve: Callable[[Any], Path]) -> Request:
        return _with_media(Request, fields, resolve)

    def _load(self, preset: str | None) -> Settings:
        return for_many_jobs(load_settings(preset, self._options.config, **self._options.overrides))

    def _lora_paths(self, loras: list[Any]) -> list[str]:
        known = self.loras() if loras else {}
        return [_lora_path(str(lora), known) for lora in loras]


def _lora_path(text: str, known: dict[str, Path]) -> str:
    name, scale = split_scale(text)
    if not (path := known.get(name) or known.get(f"{name}.safetensors")):
        offer = "GET /v1/models lists those that it has" if known else "It was started without any (--lora-dir)"
        raise InputError(f"This server has no LoRA called {name!r:.200}. {offer}.")
    return f"{path}:{scale}"


def _with_media(kind: type[AnyOrder], fields: dict[str, Any], resolve: Callable[[Any], Path]) -> AnyOrder:
    unread = kind(**map_media(fields, lambda _: _UNREAD))  # all else is checked before anything is fetched
    if set(unread.files) - {_UNREAD}:  # a field that `map_media` does not know must never name the server's files
        raise InputError("This server cannot take a file in one of these fields.")
    return cast(AnyOrder, kind(**map_media(fields, resolve)))
