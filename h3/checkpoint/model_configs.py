"""Find a model and read its configs: everything that can be known without weights or torch."""

import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from h3.checkpoint.compact import compact
from h3.checkpoint.decoder_file import with_decoder
from h3.checkpoint.folders import DIT_FOLDERS, single_files, store_in
from h3.checkpoint.revisions import pinned
from h3.config import original
from h3.config.file_settings import RELEASED, FileSettings, Variant
from h3.core.geometry import Geometry
from h3.core.paths import typed_path
from h3.errors import CheckpointError, one_line
from h3.request import Task

DEMO = "demo"

Part = Literal["transformer", "transformer_ref", "text_encoder", "vae", "audio_vae"]

DITS: dict[Part, Variant] = {"transformer": "fl2va", "transformer_ref": "ref2va"}
_DEMO_FOLDER = Path(__file__).parents[1] / "demo"
# The repository also holds the original packaging; a variant's weights are fetched when a job needs them.
_SMALL_FILES = [
    "*model_index.json",
    "processor/*",
    *(f"{part}/*.json" for part in (*DITS, "text_encoder", "vae", "audio_vae", "scheduler", "audio_scheduler")),
]


def dit_part(task: Task) -> Part:
    return "transformer_ref" if task == "ref2va" else "transformer"


@dataclass(frozen=True)
class DitConfig:
    """The keys of transformer/config.json. The defaults are the released model's."""

    num_attention_heads: int = 56
    attention_head_dim: int = 128
    hidden_size: int = 5376
    num_layers: int = 50
    num_refiner_layers: int = 2
    ffn_dim: int = 14336
    in_channels: int = 24
    audio_in_channels: int = 32
    patch_size: tuple[int, int, int] = (1, 2, 2)
    text_dim: int = 5120
    freq_dim: int = 256
    time_embed_hidden_dim: int = 5376
    time_embed_dim: int = 2688
    rope_freq_dim: int = 16
    rope_theta: float = 10000.0
    norm_eps: float = 1e-5
    qk_norm_eps: float = 1e-5
    final_norm_eps: float = 1e-5


@dataclass(frozen=True)
class ModelConfigs:
    name: str  # as the user gave it
    folder: Path  # holds the configs and the tokenizer, in the diffusers layout or in MiniMax's own
    repo: str | None = None  # where missing weights come from; `folder` is then a snapshot named after its commit
    files: FileSettings = field(default_factory=FileSettings)
    store: Path | None = None  # a folder of single files, such as ComfyUI's models; `folder`'s weights are not used
    revisions: dict[str, str] = field(default_factory=dict, compare=False)  # the commit in use, by Hub id
    measure_room: Callable[[], int] | None = field(default=None, compare=False)

    @cached_property
    def room(self) -> float:
        """The size in bytes of the largest weight file that suits the machine."""
        return self.measure_room() if self.measure_room else math.inf

    def follows(self, files: FileSettings) -> bool:
        """Whether these settings ask for the files in use. Naming the commit that is in use anyway is no change."""
        unpinned = {"revision": None, "revisions": ()}
        return files.replace(**unpinned) == self.files.replace(**unpinned) and all(
            files.revision_of(repo) in (None, commit, self.files.revision_of(repo))
            for repo, commit in self.revisions.items()
        )

    @cached_property
    def originals(self) -> dict[Variant, Path]:
        """MiniMax's own FL2VA and Ref2VA folders: this one, or those inside it."""
        folders = [] if self.repo else [self.folder, self.folder / "FL2VA", self.folder / "Ref2VA"]
        return {variant: folder for folder in folders if (variant := original_variant(folder))}

    @cached_property
    def diffusers_layout(self) -> bool:
        return not self.originals or (self.folder not in self.originals.values() and self._has("vae/config.json"))

    @property
    def processor(self) -> Path:
        return self._home / "processor"

    def subfolder(self, part: Part) -> str:
        """In the diffusers layout. The index may give both variants one DiT."""
        match self._modular_index.get(part):
            case [_, _, {"subfolder": str(name)}] if part in DITS and name in DITS:
                return name
        return part

    def part(self, part: Part) -> dict[str, Any]:
        config = self._own_config(part)
        return with_decoder(config, Path(self.files.decoder)) if part == "vae" and self.files.decoder else config

    def _own_config(self, part: Part) -> dict[str, Any]:
        if self.diffusers_layout:
            # The two DiTs are alike, and few users hold both.
            names = [part, *DITS] if part in DITS else [part]
            return self._read(f"{next((name for name in names if self._has(f'{name}/config.json')), part)}/config.json")
        try:
            return original.convert("transformer" if part in DITS else part, self._read)
        except (KeyError, TypeError) as key:
            raise CheckpointError(f"{self.name}: the config of {part} lacks {key}. Is this MiniMax-H3?") from None

    def dit(self, part: Part) -> DitConfig:
        config = self.part(part)
        if unknown := config.keys() - {entry.name for entry in fields(DitConfig)}:
            raise CheckpointError(f"{self.name}: {part}/config.json has settings that h3 lacks: {sorted(unknown)}.")
        return DitConfig(**{**config, "patch_size": tuple(config.get("patch_size", DitConfig.patch_size))})

    def shift(self, scheduler: Literal["scheduler", "audio_scheduler"]) -> float:
        if not self.diffusers_layout:
            shifts = _index(self._home)["sigma_shift_scales"]
            return float(shifts["video" if scheduler == "scheduler" else "audio"])
        config = self._read(f"{scheduler}/scheduler_config.json")
        if config.get("stochastic_sampling"):
            raise CheckpointError(f"{self.name}: {scheduler} asks for stochastic sampling, which h3 lacks.")
        if not isinstance(config.get("shift"), int | float):
            raise CheckpointError(f"{self.name}: {scheduler}/scheduler_config.json lacks a number for its shift.")
        return float(config["shift"])

    @property
    def default_steps(self) -> int | None:
        """The Euler steps that the model's index asks for, if any."""
        steps = self._modular_index.get("default_steps")
        if steps is not None and (type(steps) is not int or not 1 <= steps <= 1000):
            raise CheckpointError(f"{self.name}: default_steps must be a whole number from 1 to 1000, not {steps!r}.")
        return steps

    @cached_property
    def geometry(self) -> Geometry:
        index, vae, audio_vae = self._modular_index, self.part("vae"), self.part("audio_vae")
        try:
            return Geometry(
                short_edge=index.get("canvas_short_edge", Geometry.short_edge),
                max_pixels=index.get("canvas_max_pixels", Geometry.max_pixels),
                reference_short_edge=index.get("reference_image_short_edge", Geometry.reference_short_edge),
                latent_scale=math.prod(vae["spatial_downsample_factors"]),
                patch=self.dit("transformer").patch_size,
                chunk_frames=vae["clip_length"],
                chunk_latents=math.ceil(vae["clip_length"] / math.prod(vae["temporal_downsample_factors"])),
                sample_rate=audio_vae["sampling_rate"],
                audio_hop=math.prod(audio_vae["encoder_rates"]),
            )
        except KeyError as key:
            raise CheckpointError(f"{self.name}: a VAE's config.json lacks {key}. Is this MiniMax-H3?") from None

    @cached_property
    def _modular_index(self) -> dict[str, Any]:
        path = self.folder / "modular_model_index.json"
        return _json(path) if path.exists() else {}

    @property
    def _home(self) -> Path:
        return self.folder if self.diffusers_layout else next(iter(self.originals.values()))

    def _has(self, relative: str) -> bool:
        return (self.folder / relative).exists()

    def _read(self, relative: str) -> dict[str, Any]:
        return {key: value for key, value in _json(self._home / relative).items() if not key.startswith("_")}


class _BuiltIn(ModelConfigs):
    """The released model's sizes, for planning before anything has been downloaded."""

    geometry = Geometry()

    def _own_config(self, part: Part) -> dict[str, Any]:
        return {}

    def shift(self, scheduler: Literal["scheduler", "audio_scheduler"]) -> float:
        return 12.0 if scheduler == "scheduler" else 3.0


def original_variant(folder: Path) -> Variant | None:
    """Which of MiniMax's own two folders this is, if either."""
    partition = _index(folder).get("partition")
    return partition if partition in DITS.values() else None


def find_model(
    model: str | os.PathLike[str], *, offline: bool = False, files: FileSettings | None = None
) -> ModelConfigs:
    """`model` is "demo", a folder, a DiT's file or a Hub id. Only configs and the tokenizer are downloaded."""
    name, files = os.fspath(model), files or FileSettings()
    if model == DEMO:
        return ModelConfigs(name, _DEMO_FOLDER, files=files)
    path = typed_path(name)
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for an overlong name)
        return _compact_model(files, offline) if name == compact().repo else _from_hub(name, offline, files)
    if path.is_file():
        path = path.parent.resolve() / path.name  # in the Hub's cache, only the link has the name
        files = files.replace(weights=tuple(dict.fromkeys((str(path), *files.weights))))
        home = next((up.parent for up in path.parents[:3] if up.name.lower() in DIT_FOLDERS), path.parent)
    else:
        home = path = path.resolve()
    own = ModelConfigs(str(path), home, files=files)
    if own.originals or any((home / f"{part}/config.json").exists() for part in (*DITS, "vae", "audio_vae")):
        return own
    store = store_in(home)
    if not files.weights and not any(single_files(store)):
        raise CheckpointError(f"{path} holds no model: no diffusers layout, FL2VA or Ref2VA folder, or single files.")
    return replace(find_configs(files, offline=offline), name=str(path), store=store)


def check_model_name(model: str) -> None:
    """Refuse a name that can be no model's, with no look at the network."""
    if model != DEMO and not (model and os.path.exists(typed_path(model))):  # noqa: PTH110
        _check_hub_id(model)


def find_configs(files: FileSettings, *, offline: bool) -> ModelConfigs:
    """The configs and the tokenizer that single files lack."""
    if (base := typed_path(files.configs)).is_dir():
        return ModelConfigs(files.configs, base.resolve(), files=files)
    try:
        return replace(_from_hub(files.configs, offline, files), repo=None)
    except CheckpointError as error:
        advice = "Single files need the release's configs and tokenizer: set files.configs to a folder with them."
        raise CheckpointError(f"{str(error).rstrip('.')}. {advice}") from None


def offline_geometry(model: str | os.PathLike[str]) -> Geometry:
    """A model's sizes without touching the network. Those of the released model are built in."""
    return find_model(model, offline=True).geometry


def _compact_model(files: FileSettings, offline: bool) -> ModelConfigs:
    repo = compact().repo
    store = compact().snapshot(files.revision_of(repo))
    configs = find_configs(files.replace(revision=None), offline=offline)  # `revision` is of the weights' repository
    return replace(configs, name=repo, files=files, store=store, revisions={repo: store.name} | configs.revisions)


def _check_hub_id(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.lower().endswith((".safetensors", ".gguf")):
        raise CheckpointError(f"The model {name!r} is not a folder, a file, a Hub id such as {RELEASED}, or {DEMO!r}.")


def _from_hub(name: str, offline: bool, files: FileSettings) -> ModelConfigs:
    _check_hub_id(name)
    if offline and name == RELEASED:
        return _BuiltIn(name, Path(os.devnull), repo=name, files=files)

    from huggingface_hub import snapshot_download

    from h3.checkpoint.transfers import HiddenBar

    held = pinned(name)  # first, so that fetching another revision's configs cannot make that one the pin
    revision = files.revision_of(name) or held
    try:
        snapshot = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=_SMALL_FILES, local_files_only=offline, tqdm_class=HiddenBar
            )
        )
    except Exception as error:  # the Hub client raises several unrelated families
        cause = "it is not in the cache" if offline else one_line(error)
        if revision:
            other = f" The revision in use here is {held}." if held not in (None, revision) else ""
            raise CheckpointError(f"{name} at revision {revision} cannot be had: {cause.rstrip('.')}.{other}") from None
        raise CheckpointError(f"{name} is not a folder here, and cannot be had from the Hub: {cause}") from None
    pinned(name)  # the first commit that is fetched stays
    return ModelConfigs(name, snapshot, repo=name, files=files, revisions={name: snapshot.name})


def _index(folder: Path) -> dict[str, Any]:
    path = folder / "model_index.json"
    return _json(path).get("_minimax_h3", {}) if path.is_file() else {}


def _json(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except OSError as error:
        needs = "h3 needs all the configs of MiniMax-H3, in the diffusers layout or in MiniMax's own."
        raise CheckpointError(f"{path}: {error.strerror}. {needs}") from None
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise CheckpointError(f"{path} is not a JSON object.")
    return config
