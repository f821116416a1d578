"""A LoRA's alpha: a module's own, else the file's, else the table's, else the rank."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from h3.checkpoint.headers import FileHeader, TensorEntry
from h3.errors import InputError

_SCALARS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}


@dataclass(frozen=True)
class FileAlpha:
    """For the modules that have no alpha of their own."""

    value: float | None
    source: str
    patterns: dict[str, float] = field(default_factory=dict)  # PEFT's exceptions, by the end of a module's name
    stabilised: bool = False  # rsLoRA divides by the root of the rank

    def of(self, layer: str, rank: int) -> float:
        matches = (alpha for pattern, alpha in self.patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        alpha = next(matches, rank if self.value is None else self.value)
        return alpha * math.sqrt(rank) if self.stabilised else alpha


def file_alpha(header: FileHeader, component: str, known: float | None) -> FileAlpha:
    """`component` is the prefix under which diffusers would have saved this DiT's settings."""
    if "baked_scale" in header.metadata:  # a resized file, whose header may still have its original's alpha
        return FileAlpha(None, "the rank, as the scale is baked in")
    beside = header.path.with_name("adapter_config.json")
    try:
        if saved := header.metadata.get("lora_adapter_metadata"):
            config = {key.removeprefix(f"{component}."): value for key, value in json.loads(saved).items()}
            return _from_peft(config, "the header")
        if "alpha" in header.metadata:
            return FileAlpha(_finite(header.metadata["alpha"]), "the header")
        if header.path.stem == "adapter_model" and beside.is_file():
            return _from_peft(json.loads(beside.read_bytes()), beside.name)
    except (ValueError, KeyError, TypeError, AttributeError, re.error) as error:
        raise InputError(f"{header.path} records an alpha that cannot be read: {error}.") from None
    return FileAlpha(known, "the rank, as the file has none" if known is None else "the table of known files")


def module_alpha(name: str, entry: TensorEntry) -> float:
    try:
        data = entry.read_bytes()
        # bfloat16 is the top half of a float32.
        values = (
            np.frombuffer(b"\0\0" + data, "<f4")
            if entry.dtype == "BF16"
            else np.frombuffer(data, _SCALARS[entry.dtype])
        )
        return _finite(values.item())
    except (ValueError, KeyError):
        raise InputError(f"{entry.path}: {name} is not one finite number.") from None


def _from_peft(config: dict[str, Any], source: str) -> FileAlpha:
    patterns = {re.compile(key).pattern: _finite(value) for key, value in (config.get("alpha_pattern") or {}).items()}
    return FileAlpha(_finite(config["lora_alpha"]), source, patterns, bool(config.get("use_rslora")))


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value!r} is not finite")
    return number
