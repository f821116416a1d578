"""Which files hold each part of a model. No torch and no network."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from h3.checkpoint.compact import compact
from h3.checkpoint.folders import single_files
from h3.checkpoint.headers import TensorEntry, read_header
from h3.checkpoint.model_configs import DITS, ModelConfigs, Part, original_variant
from h3.checkpoint.naming import TIME_TABLE, Holds, is_original, part_held, plain_name
from h3.checkpoint.tensor_catalogue import Fused
from h3.checkpoint.wanted import Wanted
from h3.config.file_settings import QkvOrder, Variant
from h3.config.presets import known_files
from h3.errors import CheckpointError, one_line

_ORIGINAL_FOLDERS = {"text_encoder": "text_encoder", "vae": "video_vae/source", "audio_vae": "audio_vae"}
_LABELS = {"transformer": "FL2VA DiT", "transformer_ref": "Ref2VA DiT", "vae": "video VAE", "audio_vae": "audio VAE"}


@dataclass(frozen=True)
class PartFiles:
    path: Path  # a file, or a folder of shards
    repo: str | None = None  # the Hub id from which missing shards come
    too_large: Path | None = None  # a more precise file beside it, which does not suit the machine

    def paths(self, wanted: Wanted | None = None) -> list[Path]:
        return [self.path] if self.path.is_file() else shard_paths(self.path, wanted)

    @property
    def present(self) -> bool:
        return any(path.exists() for path in self.paths())

    def entries(self) -> dict[str, TensorEntry]:
        """By plain name. Shards that are missing are left out."""
        headers = [read_header(path) for path in self.paths() if path.exists()]
        return {plain_name(name): entry for header in headers for name, entry in header.entries.items()}

    @property
    def time_table(self) -> tuple[int, ...] | None:
        """The shape of a pruned DiT's table."""
        table = None if self.repo else self.entries().get(TIME_TABLE)
        return table.shape if table else None


def locate(configs: ModelConfigs, part: Part) -> PartFiles:
    """A file that the user named, else the model's own folder for the part, else a single file among its others."""
    named = [PartFiles(Path(path)) for path in configs.files.weights]
    named = [source for source in named if _is(part, source, _named_part(source), configs.files.variant)]
    if len(named) > 1:
        raise CheckpointError(f"{named[0].path} and {named[1].path} are both the {label(part)}. Name one.")
    if named:
        return named[0]
    if configs.store:
        return _search(configs.store, part, configs) or _absent(configs, part)
    own = PartFiles(configs.folder / configs.subfolder(part), configs.repo)
    if configs.repo or (configs.diffusers_layout and own.present):
        return own
    for variant, folder in configs.originals.items():
        source = PartFiles(folder / _ORIGINAL_FOLDERS.get(part, "transformer"))
        if DITS.get(part, variant) == variant and source.present:
            return source
    expected = configs.diffusers_layout and own.path.is_dir()
    return _search(configs.folder, part, configs) or (own if expected else _absent(configs, part))


def unused_dits(configs: ModelConfigs, part: Part) -> list[Path]:
    """The DiTs that the user named, if none of them is the variant `part`."""
    dits = [source for source in map(PartFiles, map(Path, configs.files.weights)) if _named_part(source) == "dit"]
    return [] if any(_is(part, dit, "dit", configs.files.variant) for dit in dits) else [dit.path for dit in dits]


def fused_order(configs: ModelConfigs, part: Part, source: PartFiles) -> Fused:
    if part == "vae":  # interleaved everywhere, in ComfyUI's files too
        return Fused("interleaved", configs.part("vae").get("decoder_num_attention_heads", 32))
    if part not in DITS or source.repo or not is_original(source.entries()):
        return Fused()
    if not (order := configs.files.qkv_order or _known_order(source)):
        raise CheckpointError(
            f"{source.path} does not say how it orders Q, K and V, and the wrong order gives noise. Give --qkv-order "
            "(files.qkv_order): stacked if it runs in ComfyUI, interleaved if it is MiniMax's shards joined unchanged."
        )
    return Fused(order, configs.dit(part).num_attention_heads)


def label(part: Part) -> str:
    return _LABELS.get(part, "text encoder")


def shard_paths(folder: Path, wanted: Wanted | None = None) -> list[Path]:
    """The files that hold wanted tensors. They need not exist yet."""
    stems = ["model", "diffusion_pytorch_model"][:: 1 if folder.name == "text_encoder" else -1]
    for stem in stems:
        if (index := folder / f"{stem}.safetensors.index.json").exists():
            break
        if (single := folder / f"{stem}.safetensors").exists():
            return [single]
    else:
        return [folder / f"{stems[0]}.safetensors"]
    try:
        files = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise CheckpointError(f"{index} is damaged: {one_line(error)}") from None
    if wanted and not is_original(files) and all(name == plain_name(name) for name in files):
        wanted.check_names(
            [name for name in files if name.endswith(("weight", "bias")) or name in wanted.shapes], index
        )
        files = {name: files[name] for name in files if not wanted.unused(name)}
    return sorted({folder / Path(file).name for file in files.values()})


def _named_part(source: PartFiles) -> Holds:
    if not source.present:
        read_header(source.path if not source.path.is_dir() else source.paths()[0])  # raises, and says why
    names = source.entries()
    if holds := part_held(names):
        return holds
    if any("lora" in name for name in names):
        raise CheckpointError(f"{source.path} is a LoRA. Give it with --lora.")
    if "blk.0.attn_q.weight" in names:
        raise CheckpointError(f"{source.path} is in llama.cpp's layout, without the vision tower that H3 needs.")
    raise CheckpointError(f"{source.path} is not MiniMax-H3's DiT, its text encoder or one of its VAEs.")


def _is(part: Part, source: PartFiles, holds: Holds | None, setting: Variant | None) -> bool:
    if holds != "dit" or part not in DITS:
        return holds == part
    if not (variant := _variant(source) or setting):
        raise CheckpointError(
            f"{source.path} may be the FL2VA or the Ref2VA model: their headers are alike, and its name does not "
            "settle it. Give --variant fl2va or --variant ref2va (files.variant)."
        )
    return variant == DITS[part]


def _variant(source: PartFiles) -> Variant | None:
    path = source.path
    if path.is_dir() and (variant := original_variant(path.parent) or DITS.get(path.name)):  # type: ignore[call-overload]
        return variant
    said = [variant for variant in DITS.values() if variant[:-1] in path.name.lower()]
    return said[0] if len(said) == 1 else None


def _search(store: Path, part: Part, configs: ModelConfigs) -> PartFiles | None:
    """A published file before any other. Between unknown files we do not choose."""
    setting = configs.files.variant
    sources = [PartFiles(path) for path in single_files(store) if not re.search(r"-\d{5}-of-\d{5}\.", path.name)]
    holds: Holds = "dit" if part in DITS else part  # type: ignore[assignment]
    published = [source for source in sources if _published(source.path).get("holds") == holds]
    if fitting := [source for source in published if _is(part, source, holds, setting)]:
        whole = [source for source in fitting if _held(source) == holds]
        if not whole:
            _named_part(fitting[0])  # raises if it is damaged, and says how
        return _best(whole or fitting, part, configs)

    found = [source for source in sources if source not in published and _held(source) == holds]
    certain = [source for source in found if holds != "dit" or _variant(source)]
    for pool in (certain, found):
        if len(fitting := [source for source in pool if _is(part, source, holds, setting)]) > 1:
            seen = ", ".join(source.path.name for source in fitting)
            raise CheckpointError(f"{store} has several files for the {label(part)}: {seen}. Pick with --weights.")
        if fitting:
            return fitting[0]
    return None


def _best(sources: list[PartFiles], part: Part, configs: ModelConfigs) -> PartFiles:
    """The largest, and so the most precise, that the machine has room for; else the smallest."""
    sizes = {source: source.path.stat().st_size for source in sources}
    # An FP8 file is as large as its INT8 twin, which is the more precise, and which every card multiplies as it is.
    held = {published_name(source.path) for source in sources}
    for source in sources:
        if "fp8_scaled" in (name := published_name(source.path)) and name.replace("fp8_scaled", "int8_convrot") in held:
            del sizes[source]
    largest = max(sizes, key=sizes.__getitem__)
    if len(sizes) == 1 or part in ("vae", "audio_vae") or sizes[largest] <= configs.room:
        return largest
    limit = max(configs.room, min(sizes.values()))
    best = max((source for source in sizes if sizes[source] <= limit), key=sizes.__getitem__)
    return best if best == largest else replace(best, too_large=largest.path)


def _held(source: PartFiles) -> Holds | None:
    """Which part a file holds. None for a damaged one too, as it may be another model's and must not stop the job."""
    try:
        names = source.entries()
    except CheckpointError:
        return None
    holds = part_held(names)
    # Other Qwen3 models have 50 layers or more, but no vision tower of this kind.
    return None if holds == "text_encoder" and not any("deepstack" in name for name in names) else holds


def _absent(configs: ModelConfigs, part: Part) -> PartFiles:
    use = {"transformer": ", which text and keyframes need", "transformer_ref": ", which references need"}.get(part, "")
    if configs.name == compact().repo:
        task = " --task ref2va" if part == "transformer_ref" else ""
        raise CheckpointError(f"The cache has no {label(part)}{use}. Run `h3 download --packaging compact{task}`.")
    folder = configs.store or configs.folder
    raise CheckpointError(f"{folder} has no {label(part)}{use}. Add it, or name its file with --weights.")


def _known_order(source: PartFiles) -> QkvOrder | None:
    if source.path.is_dir():
        untouched = all(entry.dtype in ("BF16", "F32") for entry in source.entries().values())
        return "interleaved" if untouched and original_variant(source.path.parent) else None
    return _published(source.path).get("qkv_order")


def _published(path: Path) -> dict[str, Any]:
    name = published_name(path)
    return next((row for row in known_files("checkpoints")["files"] if re.fullmatch(row["name"], name)), {})


def published_name(path: Path) -> str:
    """In lower case, and without the " (1)" that a browser adds to a second download."""
    return re.sub(r" ?\(\d+\)(?=\.\w+$)", "", path.name.lower())
