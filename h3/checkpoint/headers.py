"""What a safetensors or GGUF file says of itself. No torch, and no weights are read."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from h3.errors import CheckpointError, one_line

ITEM_BYTES = {"F64": 8, "I64": 8, "F32": 4, "I32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1, "F8_E5M2": 1, "I8": 1, "U8": 1}
FLOATS = ("F32", "BF16", "F16")

_MAX_HEADER = 100_000_000  # the format's own limit
_NOT_WEIGHTS = {
    b"PK\x03\x04": "is a pickle, which can run code. h3 reads safetensors and GGUF files only",
    b"\x80\x02": "is a pickle, which can run code. h3 reads safetensors and GGUF files only",
    b"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull`",
    b"<!": "is a web page, not the weights. Download it again by the file's own link",
}


@dataclass(frozen=True)
class TensorEntry:
    """Where one tensor lies."""

    path: Path
    dtype: str  # safetensors' name for it, or GGUF's
    shape: tuple[int, ...]
    offset: int
    nbytes: int

    def read_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.nbytes)


@dataclass(frozen=True, eq=False)
class FileHeader:
    path: Path
    entries: Mapping[str, TensorEntry]
    metadata: Mapping[str, str]
    gguf: bool = False


def read_header(path: Path) -> FileHeader:
    try:
        if not path.is_file():
            raise CheckpointError(f"{path} is missing. h3 reads safetensors and GGUF files only.")
        status = path.stat()
        return _read(path, status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise CheckpointError(f"{path}: {error.strerror}.") from None


@lru_cache(maxsize=512)  # a form asks for a plan at every keystroke
def _read(path: Path, size: int, changed: int) -> FileHeader:
    with path.open("rb") as file:
        start = file.read(32)
    try:
        header = _gguf(path) if start.startswith(b"GGUF") else _safetensors(path, size)
        if (end := max((entry.offset + entry.nbytes for entry in header.entries.values()), default=0)) > size:
            raise ValueError(f"it has {size:,} of {end:,} bytes.")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        for magic, fault in _NOT_WEIGHTS.items():
            if start.startswith(magic):
                raise CheckpointError(f"{path} {fault}.") from None
        raise CheckpointError(f"{path} is damaged or only partly downloaded: {one_line(error)}") from None
    return header


def _safetensors(path: Path, size: int) -> FileHeader:
    # The library does not give offsets, and maps the file as writable: Linux refuses that for a file beyond its RAM.
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(size - 8, _MAX_HEADER):
            raise ValueError("it does not start with a whole safetensors or GGUF header.")
        fields = json.loads(file.read(length))
    metadata, entries = fields.pop("__metadata__", None) or {}, {}
    for name, field in fields.items():
        (begin, end), dtype, shape = field["data_offsets"], field["dtype"], tuple(field["shape"])
        if begin < 0 or (dtype in ITEM_BYTES and end - begin != math.prod(shape) * ITEM_BYTES[dtype]):
            raise ValueError(f"{name} has the wrong length for its shape.")
        entries[name] = TensorEntry(path, dtype, shape, 8 + length + begin, end - begin)
    return FileHeader(path, entries, metadata)


def _gguf(path: Path) -> FileHeader:
    from gguf import GGUFReader

    reader, entries = GGUFReader(path), {}
    for tensor in reader.tensors:
        # ComfyUI's converter reshapes a tensor whose rows are not whole blocks, and notes its true shape.
        noted = reader.get_field(f"comfy.gguf.orig_shape.{tensor.name}")
        shape = tuple(map(int, noted.contents() if noted else reversed(tensor.shape)))
        entries[tensor.name] = TensorEntry(
            path, tensor.tensor_type.name, shape, int(tensor.data_offset), int(tensor.n_bytes)
        )
    return FileHeader(path, entries, {}, gguf=True)
