"""A part stored as diffusers and transformers store it: one safetensors file, or several with an index."""

import json
import math
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from h3.errors import CheckpointError, one_line
from h3.weights.tensors import Wanted

_FLOAT_BYTES = {"F32": 4, "BF16": 2, "F16": 2}


def shard_paths(folder: Path, wanted: Wanted) -> list[Path]:
    """The files that hold wanted tensors. They need not exist yet."""
    stem = "model" if folder.name == "text_encoder" else "diffusion_pytorch_model"
    index = folder / f"{stem}.safetensors.index.json"
    if not index.exists():
        return [folder / f"{stem}.safetensors"]
    try:
        files = json.loads(index.read_bytes())["weight_map"]
    except (ValueError, KeyError) as error:
        raise CheckpointError(f"{index} is damaged: {one_line(error)}") from None
    wanted.check_names(files, index)
    return sorted({folder / Path(files[name]).name for name in wanted.shapes})


class Shards:
    """Opening checks every name, shape and type against the headers, and reads no weights."""

    def __init__(self, paths: list[Path], wanted: Wanted) -> None:
        self._paths: dict[str, Path] = {}
        self._nbytes: dict[str, int] = {}
        for path in paths:
            with self._open(path) as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    self._paths[name] = path
                    if name in wanted.shapes:
                        self._check(path, name, file.get_slice, wanted.shapes[name])
        wanted.check_names(self._paths, paths[0].parent)

    def read(self, name: str) -> Tensor:
        # A mapping lasts as long as its tensor, so pages that were read once do not stay in this process.
        with self._open(self._paths[name]) as file:
            return file.get_tensor(name)

    def nbytes(self, name: str) -> int:
        return self._nbytes[name]

    def _check(self, path: Path, name: str, header: Callable, shape: tuple[int, ...]) -> None:
        stored, dtype = tuple(header(name).get_shape()), header(name).get_dtype()
        if stored != shape:
            raise CheckpointError(f"{path}: {name} has the shape {list(stored)}, but the config gives {list(shape)}.")
        if dtype not in _FLOAT_BYTES:
            raise CheckpointError(f"{path}: {name} is stored as {dtype}, not as 16- or 32-bit floats.")
        self._nbytes[name] = math.prod(shape) * _FLOAT_BYTES[dtype]

    @staticmethod
    def _open(path: Path) -> safe_open:
        if not path.is_file():
            raise CheckpointError(f"{path} is missing. h3 reads safetensors files only.")
        try:
            return safe_open(path, framework="pt")
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{path} is damaged or only partly downloaded: {one_line(error)}") from None
