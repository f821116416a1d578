"""From what a user types to a LoRA's file."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from h3.checkpoint.folders import LORA_FOLDERS, files_under, subfolders
from h3.checkpoint.model_configs import ModelConfigs
from h3.core.paths import typed_path
from h3.errors import InputError

MAX_SCALE = 100


def split_scale(spec: str) -> tuple[str, float]:
    """ "FILE" or "FILE:SCALE". A colon that no number follows, as after a drive's letter, is part of the name."""
    name, colon, tail = spec.rpartition(":")
    try:
        scale = float(tail.replace(",", "."))
    except ValueError:
        return spec, 1.0
    if not colon or os.path.isfile(spec):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        return spec, 1.0
    if not math.isfinite(scale) or abs(scale) > MAX_SCALE:
        raise InputError(f"The scale in {spec!r} must be between -{MAX_SCALE} and {MAX_SCALE}.")
    return name.rstrip(), scale


def lora_folders(configs: ModelConfigs) -> list[Path]:
    named = [Path(configs.files.loras)] if configs.files.loras else []
    return [*filter(Path.is_dir, named), *subfolders(configs.store or configs.folder, LORA_FOLDERS)]


def loras_in(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(files_under(folder)) if path.suffix.lower() == ".safetensors")


def find_lora(name: str, folders: Sequence[Path]) -> Path:
    """A path, or a name in one of `folders` with or without its suffix. A folder stands for PEFT's file in it."""
    typed = str(typed_path(name))
    for folder in (Path(), *folders):
        for ending in ("", ".safetensors", "/adapter_model.safetensors", "/pytorch_lora_weights.safetensors"):
            if name and os.path.isfile(path := folder / (typed + ending)):  # noqa: PTH113
                return path.absolute()
    also = f", here or in {' or '.join(map(str, folders))}" if folders else ""
    raise InputError(f"There is no LoRA file {name!r}{also}. Give FILE or FILE:SCALE, such as style.safetensors:0.8.")


def find_loras(specs: Iterable[str], configs: ModelConfigs) -> list[tuple[Path, float]]:
    """The file and the scale of each of a request's LoRAs."""
    return [(find_lora(name, lora_folders(configs)), scale) for name, scale in map(split_scale, specs)]
