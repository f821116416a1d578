"""Find a model and read its configs: everything that can be known without weights or torch."""

import json
import math
import os
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from h3.errors import CheckpointError, one_line
from h3.geometry import Geometry
from h3.request import Task

RELEASED = "MiniMaxAI/MiniMax-H3"
DEMO = "demo"

Part = Literal["transformer", "transformer_ref", "text_encoder", "vae", "audio_vae"]

_DITS: tuple[Part, ...] = ("transformer", "transformer_ref")
# The repository also holds the original packaging; a variant's weights are fetched when a job needs them.
_SMALL_FILES = [
    "*model_index.json",
    "processor/*",
    *(f"{part}/*.json" for part in (*_DITS, "text_encoder", "vae", "audio_vae", "scheduler", "audio_scheduler")),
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
    folder: Path  # in the diffusers layout
    repo: str | None = None  # where missing weights come from; `folder` is then a snapshot named after its commit

    def part(self, part: Part) -> dict[str, Any]:
        return self._read(f"{part}/config.json")

    def dit(self, part: Part) -> DitConfig:
        config = self.part(part)
        if unknown := config.keys() - {field.name for field in fields(DitConfig)}:
            raise CheckpointError(f"{self.name}: {part}/config.json has settings that h3 lacks: {sorted(unknown)}.")
        return DitConfig(**{**config, "patch_size": tuple(config.get("patch_size", DitConfig.patch_size))})

    def shift(self, scheduler: Literal["scheduler", "audio_scheduler"]) -> float:
        config = self._read(f"{scheduler}/scheduler_config.json")
        if config.get("stochastic_sampling"):
            raise CheckpointError(f"{self.name}: {scheduler} asks for stochastic sampling, which h3 lacks.")
        return float(config["shift"])

    @cached_property
    def geometry(self) -> Geometry:
        index = self._read("modular_model_index.json") if (self.folder / "modular_model_index.json").exists() else {}
        dit = next((part for part in _DITS if (self.folder / part).is_dir()), _DITS[0])
        vae, audio_vae = self.part("vae"), self.part("audio_vae")
        try:
            return Geometry(
                short_edge=index.get("canvas_short_edge", Geometry.short_edge),
                max_pixels=index.get("canvas_max_pixels", Geometry.max_pixels),
                reference_short_edge=index.get("reference_image_short_edge", Geometry.reference_short_edge),
                latent_scale=math.prod(vae["spatial_downsample_factors"]),
                patch=self.dit(dit).patch_size,
                chunk_frames=vae["clip_length"],
                chunk_latents=math.ceil(vae["clip_length"] / math.prod(vae["temporal_downsample_factors"])),
                sample_rate=audio_vae["sampling_rate"],
                audio_hop=math.prod(audio_vae["encoder_rates"]),
            )
        except KeyError as key:
            raise CheckpointError(f"{self.name}: a VAE's config.json lacks {key}. Is this MiniMax-H3?") from None

    def _read(self, relative: str) -> dict[str, Any]:
        path = self.folder / relative
        try:
            config = json.loads(path.read_bytes())
        except OSError as error:
            raise CheckpointError(f"{path}: {error.strerror}. h3 needs MiniMax-H3 in the diffusers layout.") from None
        except ValueError as error:
            raise CheckpointError(f"{path} is not valid JSON: {error}.") from None
        return {key: value for key, value in config.items() if not key.startswith("_")}


def find_model(model: str | os.PathLike[str], *, offline: bool = False) -> ModelConfigs:
    """`model` is "demo", a folder or a Hub id. Only configs and the tokenizer are downloaded."""
    name = os.fspath(model)
    if model == DEMO:
        return ModelConfigs(name, Path(__file__).parent / "demo")
    if (folder := Path(name).expanduser()).is_dir():
        return ModelConfigs(str(folder.resolve()), folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise CheckpointError(f"The model {name!r} is not a folder, a Hub id such as {RELEASED}, or {DEMO!r}.")

    from huggingface_hub import snapshot_download

    try:
        snapshot = snapshot_download(name, allow_patterns=_SMALL_FILES, local_files_only=offline)
    except Exception as error:  # the Hub client raises several unrelated families
        cause = "it is not in the cache" if offline else one_line(error)
        raise CheckpointError(f"{name} is not a folder here, and cannot be had from the Hub: {cause}") from None
    return ModelConfigs(name, Path(snapshot), repo=name)


def offline_geometry(model: str | os.PathLike[str]) -> Geometry:
    """A model's sizes without touching the network. Those of the released model are built in."""
    return Geometry() if model == RELEASED else find_model(model, offline=True).geometry
