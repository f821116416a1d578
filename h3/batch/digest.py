"""What decides a job's clip, as hashes. A clip is a job's if the two have a digest in common."""

import hashlib
from pathlib import Path
from typing import Any

from h3.batch.first_digest import first_settings
from h3.batch.hashing import changed_fields, digest_of
from h3.batch.job_rows import AnyOrder
from h3.batch.named_jobs import BatchJob
from h3.batch.rehearsal import Rehearsal
from h3.changes import Change
from h3.checkpoint.loras.choose import find_loras
from h3.checkpoint.model_configs import ModelConfigs
from h3.config.presets import Choices
from h3.config.settings import Settings
from h3.media.files import blame, open_file
from h3.record import Record, as_json
from h3.request import Request

_LOCAL = {"parallel", "memory"}  # these describe the machine
# For each kind of entry in a record's `edits`, the keys that tell what was asked for. A rehearsal must foresee them.
_ASKED = {
    "edit": ("source", "source_request", "picture", "sound", "shown", "mask", "strength"),
    "extend": ("source", "source_request", "seconds", "guides", "track"),
    "upscale": ("source", "source_request", "strength", "upscaler"),
    "story": ("story",),
}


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
        request = self._said(job.request)
        return [digest_of([self._configs.name, request, form], self._content) for form in forms]

    def settled(self, order: AnyOrder, plan: Rehearsal) -> str:
        """Of what the job came to, which is the same however its settings are spelt."""
        request = plan.job.request
        expansion = plan.job.settings.expansion if request.expand else None
        facts = [recipe_of(plan.record), order.seed, self.files(request), expansion]
        rest = [] if isinstance(order, Request) else [self._said(order) | {"steps": None, "sampler": None}]
        return digest_of([*facts, *rest], self._content)

    def files(self, order: AnyOrder) -> list[Path]:
        """The media and the LoRAs."""
        return [*order.files, *(path for path, _ in self._loras(order))]

    def _said(self, order: AnyOrder) -> dict[str, Any]:
        """Where a story keeps its windows does not count."""
        fields = {name: value for name, value in changed_fields(order).items() if name != "folder"}
        kind = {"kind": order.kind} if isinstance(order, Change) else {}
        return fields | kind | ({"loras": self._loras(order)} if order.loras else {})

    def _loras(self, order: AnyOrder) -> list[tuple[Path, float]]:
        return find_loras(order.loras or (), self._configs)

    def _content(self, path: Path) -> str:
        with blame(path.name), open_file(path) as file:
            status = path.stat()
            if (key := (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) not in self._files:
                self._files[key] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._files[key]


def recipe_of(record: Record) -> str:
    """All that a record says about how to make its clip, but the seed. Files count by path here."""
    edits = [_asked(edit) for edit in record.edits[-1:]]  # the source stands for those before the last
    request = record.request | ({"sound": None} if edits else {})  # an inherited track comes with the source, too
    usual = {name: as_json(field.default) for name, field in Request.model_fields.items()}
    given = {name: value for name, value in request.items() if value != usual.get(name)}
    # The settings hold the steps and the sampler that ran, unless the sampler was a user's own function.
    aside = ("seed", "steps", *(["sampler"] if isinstance(given.get("sampler"), str) else []))
    ran = Settings(**record.settings)
    ran = ran.replace(files=ran.files.replace(loras=None))
    given = {name: given[name] for name in given if name not in aside}
    return digest_of([record.model, given, _changed_settings(ran), edits])


def _asked(edit: dict[str, Any]) -> dict[str, Any]:
    asked = {key: edit.get(key) for key in ("kind", *_ASKED.get(str(edit.get("kind")), edit))}
    return asked | {"story": story | {"seed": None}} if isinstance(story := asked.get("story"), dict) else asked


def _changed_settings(settings: Settings) -> dict[str, Any]:
    steps = {"steps": settings.steps} if settings.steps_given else {}
    return settings.model_dump(mode="json", exclude_defaults=True) | steps


def _unused(order: AnyOrder) -> set[str]:
    inherits = isinstance(order, Change) and order.prompt is None  # the source's may be one to expand
    return _LOCAL if order.expand or inherits else _LOCAL | {"expansion"}
