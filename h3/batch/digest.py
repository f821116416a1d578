"""What decides a job's clip, as hashes. A clip is a job's if the two have a digest in common."""

import hashlib
from pathlib import Path
from typing import Any

from h3.batch.first_digest import first_settings
from h3.batch.hashing import changed_fields, digest_of
from h3.batch.named_jobs import BatchJob
from h3.checkpoint.loras.choose import find_loras
from h3.checkpoint.model_configs import ModelConfigs
from h3.config.presets import Choices
from h3.config.settings import Settings
from h3.media.files import blame, open_file
from h3.planning.job import Job
from h3.record import Record, as_json, request_json, settings_json
from h3.request import Request

_LOCAL = {"parallel", "memory"}  # these describe the machine


class Digester:
    """Files count by content, so that a changed picture remakes its clips and a moved folder does not."""

    def __init__(self, configs: ModelConfigs, choices: Choices) -> None:
        self._configs, self._choices = configs, choices
        self._files: dict[tuple[Path, int, int, int], str] = {}

    def typed(self, job: BatchJob) -> list[str]:
        """The digest of the job as it was typed, then any that a manifest of format 1 may hold for it.

        The preset counts by its name, so the first stays the same whatever a later release makes of the preset.
        """
        assert job.request
        choices, unused = self._choices.under(job.overrides), _unused(job.request)
        preset, layers = choices.preset, choices.layers
        if isinstance(preset, Settings):
            layers, preset = (_changed_settings(preset), *layers), "exact"
        own = [{key: value for key, value in layer.items() if key not in unused | {"files"}} for layer in layers]
        files = self._configs.files.model_dump(mode="json", exclude={"loras"}, exclude_defaults=True)  # whole paths
        forms = [[preset, [layer for layer in own if layer], files], *first_settings(choices, unused)]
        request = changed_fields(job.request) | ({"loras": self._loras(job.request)} if job.request.loras else {})
        return [digest_of([self._configs.name, request, form], self._content) for form in forms]

    def settled(self, plan: Job) -> str:
        """Of what the job came to, which is the same however its settings are spelt."""
        request = plan.request
        expansion = plan.settings.expansion if request.expand else None
        return digest_of([self.recipe(plan), request.seed, self.files(request), expansion], self._content)

    def recipe(self, plan: Job) -> str:
        """What `recipe_of` will give for the clip."""
        return _recipe(self._configs.name, request_json(plan.request), settings_json(plan.settings), [])

    def files(self, request: Request) -> list[Path]:
        """The media and the LoRAs."""
        return [*request.files, *(path for path, _ in self._loras(request))]

    def _loras(self, request: Request) -> list[tuple[Path, float]]:
        return find_loras(request.loras, self._configs)

    def _content(self, path: Path) -> str:
        with blame(path.name), open_file(path) as file:
            status = path.stat()
            if (key := (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) not in self._files:
                self._files[key] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._files[key]


def recipe_of(record: Record) -> str:
    """All that a record says about how to make its clip, but the seed. Files count by path here."""
    return _recipe(record.model, record.request, record.settings, record.edits)


def _recipe(model: str, request: dict[str, Any], settings: dict[str, Any], edits: list[dict[str, Any]]) -> str:
    usual = {name: as_json(field.default) for name, field in Request.model_fields.items()}
    given = {name: value for name, value in request.items() if value != usual.get(name)}
    # The settings hold the steps and the sampler that ran, unless the sampler was a user's own function.
    aside = ("seed", "steps", *(["sampler"] if isinstance(given.get("sampler"), str) else []))
    ran = Settings(**settings)
    ran = ran.replace(files=ran.files.replace(loras=None))
    return digest_of([model, {name: given[name] for name in given if name not in aside}, _changed_settings(ran), edits])


def _changed_settings(settings: Settings) -> dict[str, Any]:
    steps = {"steps": settings.steps} if settings.steps_given else {}
    return settings.model_dump(mode="json", exclude_defaults=True) | steps


def _unused(request: Request) -> set[str]:
    return _LOCAL if request.expand else _LOCAL | {"expansion"}
