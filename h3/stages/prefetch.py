"""All that some tasks would download, worked out and fetched before any job."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import model_info

from h3.checkpoint.compact import compact
from h3.checkpoint.hub import explained, fetch, look_up_missing
from h3.checkpoint.locate import PartFiles, locate
from h3.checkpoint.loras.choose import lora_folders
from h3.checkpoint.loras.turbo_choice import held_lora, preset_lora
from h3.checkpoint.model_configs import DEMO, DITS, ModelConfigs, Part, find_configs, find_model
from h3.checkpoint.revisions import cached_file, is_commit, pin, pinned, snapshot_folder, write_ref
from h3.checkpoint.transfers import HubFile
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UPSCALER_REPO, UPSCALER_REVISION
from h3.config.settings import Settings
from h3.errors import CheckpointError
from h3.events import Monitor
from h3.planning.recipe import lora_fits
from h3.stages.residency import Models

_SHARED: tuple[Part, ...] = ("text_encoder", "vae", "audio_vae")


@dataclass(frozen=True)
class Prefetch:
    missing: dict[str, list[HubFile]]  # by part, or by what else they are. Empty for one that is held already
    commit: tuple[str, str] | None  # the model's Hub id and commit, unless its weights are the user's own files

    @property
    def files(self) -> list[HubFile]:
        return [file for files in self.missing.values() for file in files]

    def run(self, monitor: Monitor) -> None:
        """The pin moves last, so that until the new files are all there, jobs go on with the old ones."""
        fetch(self.files, monitor)
        if self.commit and pinned(self.commit[0]) != self.commit[1]:
            with explained(f"The commit of {self.commit[0]} cannot be pinned"):
                pin(*self.commit)


def plan_prefetch(model: str, settings: Settings, dits: Collection[Part], *, upscaler: bool = False) -> Prefetch:
    """Only configs and the tokenizer are downloaded here."""
    is_compact = model == compact().repo
    if is_compact:
        configs = find_configs(settings.files.replace(revision=None), offline=False)
        snapshot = _compact_snapshot(settings.files.revision_of(model))
        sources = {part: PartFiles(snapshot / compact().files[part], model) for part in (*DITS, *_SHARED)}
    else:
        configs = find_model(model, files=settings.files)
        snapshot = configs.folder
        sources = {part: locate(configs, part) for part in (*(DITS if configs.repo else dits), *_SHARED)}
    on_hub = is_compact or configs.repo is not None
    if on_hub:
        dits = {*dits, *(part for part in DITS if _held_at_old_pin(model, snapshot, sources[part]))}

    missing: dict[str, list[HubFile]] = {}
    configs = replace(configs, files=configs.files.replace(decoder=None))  # the VAE is fetched whole all the same
    models = Models(configs, torch.device("cpu"), settings)
    for part in (*sorted(dits), *_SHARED):
        source = sources[part]
        paths = [] if not source.repo else [source.path] if is_compact else source.paths(models.wanted(part))
        missing[part] = look_up_missing(model, snapshot, paths)
    if settings.turbo and model != DEMO:
        for part in sorted(dits):
            pruned = is_compact or sources[part].time_table is not None
            missing[f"{part}_turbo"] = _turbo_file(settings.turbo, configs, part, sources[part], pruned)
    if upscaler:
        missing["upscaler"] = _single_file(UPSCALER_REPO, UPSCALER_FILE, UPSCALER_REVISION)
    return Prefetch(missing, (model, snapshot.name) if on_hub else None)


def _compact_snapshot(revision: str | None) -> Path:
    repo = compact().repo
    held = pinned(repo)
    commit = revision or held or "main"
    if not is_commit(commit):
        with explained(f"{repo} at revision {commit} cannot be had"):
            branch, commit = commit, model_info(repo, revision=commit).sha or ""
            if not is_commit(commit):
                raise CheckpointError(f"The reply about {repo} is not the Hub's. Check HF_ENDPOINT and any proxy.")
            write_ref(repo, branch, commit)
    return snapshot_folder(repo, commit)


def _held_at_old_pin(repo: str, snapshot: Path, source: PartFiles) -> bool:
    """A DiT that works offline now must still do so once the pin has moved, whichever task was named."""
    if not source.repo or (held := pinned(repo)) in (None, snapshot.name):
        return False
    return PartFiles(snapshot.with_name(str(held)) / source.path.relative_to(snapshot)).present


def _turbo_file(turbo: int | str, configs: ModelConfigs, part: Part, source: PartFiles, pruned: bool) -> list[HubFile]:
    wanted = preset_lora(turbo, DITS[part], takes_adaln=not pruned or bool(configs.files.time_embedder))
    if held_lora(turbo, wanted, lora_folders(configs), partial(lora_fits, configs, part, source)):
        return []
    return _single_file(wanted.repo, wanted.name, None)


def _single_file(repo: str, name: str, commit: str | None) -> list[HubFile]:
    with explained(f"{name} cannot be had from {repo}"):
        return [] if cached_file(repo, name, commit) else [HubFile.look_up(repo, name, commit)]
