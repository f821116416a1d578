"""Hashes of what decides a job's clip. Manifests store them, so a change to what goes into one remakes users' clips."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from h3.batch.first_digest import first_settings
from h3.batch.named_jobs import BatchJob
from h3.checkpoint.loras.choose import find_loras
from h3.checkpoint.model_configs import ModelConfigs
from h3.config.presets import Choices
from h3.config.settings import Settings
from h3.media.files import blame, open_file
from h3.request import MediaFile, Request

_LOCAL = {"parallel", "memory"}  # these describe the machine


class Digester:
    """Files count by content, so that a changed picture remakes its clips and a moved folder does not.

    Fields that are at their defaults are left out, so that a release that adds one changes no digest.
    """

    def __init__(self, configs: ModelConfigs, choices: Choices) -> None:
        self._configs, self._choices = configs, choices
        self._files: dict[tuple[Path, int, int, int], str] = {}

    def asked(self, job: BatchJob) -> str:
        """Of the job as it was typed: the preset counts by its name, whatever a later release makes of it."""
        assert job.request
        preset, layers = self._choices.preset, [*self._choices.layers, job.overrides]
        if isinstance(preset, Settings):
            preset, layers = "exact", [_changed_settings(preset), *layers]
        unused = _unused(job.request) | {"files"}  # those go in below, with their whole paths
        layers = [kept for layer in layers if (kept := {k: v for k, v in layer.items() if k not in unused})]
        files = self._configs.files.model_dump(mode="json", exclude={"loras"}, exclude_defaults=True)
        return self._hash(job.request, [preset, layers, files])

    def first_format(self, job: BatchJob) -> str:
        """What a manifest of format 1 holds for the same command."""
        assert job.request
        return self._hash(job.request, first_settings(self._choices.under(job.overrides), _unused(job.request)))

    def _hash(self, request: Request, settings: object) -> str:
        given = changed_fields(request)
        if request.loras:
            given["loras"] = find_loras(request.loras, self._configs)
        return digest_of([self._configs.name, given, settings], self._content)

    def _content(self, path: Path) -> str:
        with blame(path.name), open_file(path) as file:
            status = path.stat()
            if (key := (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) not in self._files:
                self._files[key] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._files[key]


def digest_of(facts: object, file: Callable[[Path], str] = str) -> str:
    """`facts` is JSON, but may hold a request's parts. Each path in it, however deep, counts as `file` gives it."""

    def plain(value: Any) -> Any:
        if isinstance(value, MediaFile):
            return [value.path, float(value.start), value.use]
        if isinstance(value, BaseModel):
            return changed_fields(value)
        return vars(value) if is_dataclass(value) else file(value)

    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=plain).encode()).hexdigest()[:32]


def changed_fields(model: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in model if value != type(model).model_fields[name].default}


def _changed_settings(settings: Settings) -> Mapping[str, Any]:
    steps = {"steps": settings.steps} if settings.steps_given else {}
    return settings.model_dump(mode="json", exclude_defaults=True) | steps


def _unused(request: Request) -> set[str]:
    return _LOCAL if request.expand else _LOCAL | {"expansion"}
