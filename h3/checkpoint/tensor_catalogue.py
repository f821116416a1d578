"""Match what a model wants with what its files hold, whatever their packaging. No torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from h3.checkpoint.encodings import Stored, stored_weights
from h3.checkpoint.headers import read_header
from h3.checkpoint.naming import SPARE, Runs, is_original, original_name
from h3.checkpoint.wanted import Wanted
from h3.config.file_settings import QkvOrder
from h3.errors import CheckpointError

Factor = Literal["weight_g", "weight_v"]


@dataclass(frozen=True)
class Fused:
    """The order of the rows in a tensor that holds Q, K and V together. No file records it."""

    order: QkvOrder = "stacked"
    heads: int = 1


@dataclass(frozen=True)
class Found:
    """Where a wanted tensor comes from."""

    stored: Stored
    runs: Runs | None = None
    factor: Factor | None = None  # the file has the audio VAE's weight norm folded in, and this is to be taken out

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes * len(self.runs.take) // self.runs.parts if self.runs else self.stored.nbytes


def catalogue(paths: Sequence[Path], wanted: Wanted, fused: Fused) -> dict[str, Found]:
    """Every wanted tensor is there in the right shape, and every other is accounted for, or this raises."""
    headers = [read_header(path) for path in paths]
    weights = stored_weights(headers)
    original = is_original(weights)

    sources: dict[str, tuple[str, Runs | None, Factor | None]] = {}
    shapes = {}
    for name, shape in wanted.shapes.items():
        source, runs = original_name(name, fused.order, fused.heads) if original else (name, None)
        factor: Factor | None = None
        if name.endswith((".weight_g", ".weight_v")) and name not in weights and name[:-2] in weights:
            source, factor = name[:-2], "weight_g" if name.endswith("g") else "weight_v"
            shape = wanted.shapes[f"{source}_v"]
        sources[name], shapes[source] = (source, runs, factor), runs.stored_shape(shape) if runs else shape

    where = paths[0] if len(paths) == 1 else paths[0].parent
    Wanted(shapes, lambda name: name in SPARE or wanted.unused(name)).check_names(weights, where)
    for name, shape in shapes.items():
        weights[name] = _shaped(name, weights[name], shape, headers[0].gguf)
    return {name: Found(weights[source], runs, factor) for name, (source, runs, factor) in sources.items()}


def _shaped(name: str, stored: Stored, shape: tuple[int, ...], gguf: bool) -> Stored:
    found = stored.encoding.shape
    # GGUF has at most four axes, and drops leading ones of length 1.
    if found != shape and not (gguf and len(shape) > 2 and math.prod(found) == math.prod(shape)):
        path = stored.entries["values"].path
        raise CheckpointError(f"{path}: {name} has the shape {list(found)}, but the config gives {list(shape)}.")
    return replace(stored, encoding=replace(stored.encoding, shape=shape))
