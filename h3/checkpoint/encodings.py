"""Group a file's entries into weights: each with its scales, and how they are to be read. No torch."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from h3.checkpoint.headers import FLOATS, FileHeader, TensorEntry
from h3.checkpoint.naming import plain_name
from h3.errors import CheckpointError

GGUF_TYPES = ("Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "Q3_K", "Q2_K", "IQ4_NL", "IQ4_XS")

_FP8 = ("F8_E4M3", "F8_E5M2")
# What lies beside a layer's `.weight`. We scale each row of an input by its own peak, so a file's go unused.
_COMPANIONS = {
    "weight_scale": "scale",
    "scale_weight": "scale",
    "weight_s_channel": "scale",
    "weight_s_rel": "steps",
    "weight_scale_2": "global_scale",
    "pre_quant_scale": "columns",
    "comfy_quant": "marker",
    "input_scale": "unused",
    "scale_input": "unused",
}
_FOREIGN = {
    "quant_state.bitsandbytes": "bitsandbytes NF4",
    ".absmax": "bitsandbytes NF4",
    ".qweight": "SVDQuant, AWQ or GPTQ",
    ".weight._data": "quanto",
    ".weight_codebook": "W4A8",
    ".weight_scale_inv": "block-wise FP8",
    "gate_compress": "FastH3, which needs its own sparse attention",
    ".linear_attention.": "VDN",
}


@dataclass(frozen=True)
class Encoding:
    """The weight is its values, unpacked as `kind` says, times whatever scales it has."""

    kind: Literal["float", "scaled", "nvfp4", "w6a8", "gguf"]
    dtype: str
    shape: tuple[int, ...]  # once unpacked
    rotation: int = 0  # ConvRot's group of columns

    @property
    def name(self) -> str:
        return self.kind.upper() if self.kind in ("nvfp4", "w6a8") else "int8 ConvRot" if self.rotation else self.dtype

    @property
    def arithmetic(self) -> Literal["int8", "fp8"] | None:
        """The 8-bit linear layers that this format was made for."""
        return "int8" if self.rotation else "fp8" if (self.kind, self.dtype) == ("scaled", "F8_E4M3") else None


@dataclass(frozen=True)
class Stored:
    encoding: Encoding
    entries: Mapping[str, TensorEntry]  # "values", and any of "scale", "global_scale", "steps" and "columns"

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries.values())


def stays_packed(nbytes: int, values: int, item_bytes: int) -> bool:
    """Whether to keep a weight quantised and unpack it at each use, which costs time.

    That is worth it only if it is clearly smaller than its `values` would be at `item_bytes` each, or at 16 bits.
    """
    return nbytes < 0.9 * values * min(item_bytes, 2)


def stored_weights(headers: Sequence[FileHeader]) -> dict[str, Stored]:
    """By plain name. A format that we cannot read is refused by its own name."""
    entries = {plain_name(name): entry for header in headers for name, entry in header.entries.items()}
    entries.pop("scaled_fp8", None)  # an older ComfyUI's flag for the whole file
    for name, entry in entries.items():
        if foreign := next((label for mark, label in _FOREIGN.items() if mark in name), None):
            raise CheckpointError(f"{entry.path} is {foreign} (it has {name}), which h3 cannot run.")

    beside: dict[str, dict[str, TensorEntry]] = {}
    for name in list(entries):
        layer, _, suffix = name.rpartition(".")
        if suffix in _COMPANIONS and f"{layer}.weight" in entries:
            beside.setdefault(f"{layer}.weight", {})[_COMPANIONS[suffix]] = entries.pop(name)
    markers = {name: marker for header in headers for name, marker in _listed_markers(header).items()}
    weights = {}
    for name, values in entries.items():
        own = beside.get(name, {}) | {"values": values}
        own.pop("unused", None)
        marker = _json(own.pop("marker").read_bytes(), values) if "marker" in own else markers.get(name, {})
        weights[name] = Stored(_encoding(name, own, marker), own)
    return weights


def _encoding(name: str, own: dict[str, TensorEntry], marker: dict[str, Any]) -> Encoding:
    values, form = own["values"], marker.get("format")
    dtype, shape = values.dtype, values.shape

    def require(condition: object, fault: str) -> None:
        if not condition:
            raise CheckpointError(f"{values.path}: {name} {fault}.")

    def count(role: str) -> int:
        return math.prod(own[role].shape) if role in own else 0

    readable = (None, "float8_e4m3fn", "float8_e5m2", "int8_tensorwise", "nvfp4", "w6a8_int8")
    require(form in readable, f"is quantised as {form}, which h3 cannot run")
    require("steps" not in own or form == "w6a8_int8", "is W4A8, or W6A8 with no comfy_quant to say so")
    if dtype in GGUF_TYPES:
        return Encoding("gguf", dtype, shape)
    if len(own) == 1 and dtype in FLOATS + _FP8:
        return Encoding("float", dtype, shape)
    require(len(shape) == 2 and "scale" in own, f"is stored as {dtype}, not as 16- or 32-bit floats or a known format")
    rows, columns = shape[0], shape[1] * 8 // {"nvfp4": 4, "w6a8_int8": 6}.get(form or "", 8)
    require(count("columns") in (0, columns), "has a pre_quant_scale of the wrong length")
    if form == "nvfp4":
        scales = -(-rows // 128) * 128 * -(-columns // 64) * 4  # in whole tiles
        whole = dtype == "U8" and not columns % 16 and own["scale"].nbytes == scales and count("global_scale") == 1
        require(whole, "is not laid out as ComfyUI's NVFP4")
        return Encoding("nvfp4", dtype, (rows, columns))
    if six_bits := form == "w6a8_int8":
        steps = own.get("steps")  # one for each group of a row's columns
        groups = count("steps") // max(rows, 1)
        grouped = steps and steps.shape == (rows, groups) and steps.dtype in ("F8_E4M3", "U8", "F32")
        whole = groups > 0 and not columns % (16 * groups) and 3 * columns == 4 * shape[1]
        require(dtype == "I8" and grouped and whole, "is not laid out as ComfyUI's W6A8")
    else:
        # Rotated and plain int8 look alike, and the wrong reading gives noise.
        told = dtype in _FP8 or (dtype, form) == ("I8", "int8_tensorwise")
        require(told, f"is {dtype} with no comfy_quant to say how")
    require(count("scale") in (1, rows) and own["scale"].dtype in FLOATS, "has neither one scale nor one for each row")
    options = {**(marker.get("params") or {}), **marker}
    group = options.get("convrot_groupsize", 256) if six_bits or options.get("convrot") else 0
    require(not group or (group in (4, 16, 64, 256, 1024) and not columns % group), f"has a ConvRot group of {group}")
    return Encoding("w6a8" if six_bits else "scaled", dtype, (rows, columns), group)


def _listed_markers(header: FileHeader) -> dict[str, dict[str, Any]]:
    """ComfyUI also accepts all the layers' markers in one entry of the metadata."""
    layers = _json(header.metadata.get("_quantization_metadata", "{}"), header).get("layers", {})
    return {
        plain_name(f"{layer}.weight"): marker if isinstance(marker, dict) else {"format": marker}
        for layer, marker in layers.items()
    }


def _json(text: str | bytes, source: TensorEntry | FileHeader) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise CheckpointError(f"{source.path} is damaged: a note on its quantisation is not JSON.") from None
