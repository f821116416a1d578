"""Tensors that lie in their files' pages, and cost no memory of the process's own."""

import mmap
import threading
import warnings
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from h3.checkpoint.headers import TensorEntry
from h3.errors import CheckpointError

_DTYPES = {
    "F32": torch.float32,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I8": torch.int8,
    "U8": torch.uint8,
}
_ONE_AT_A_TIME = threading.Lock()  # the filters of warnings belong to the process, and several threads read weights


class Mapper:
    """A file stays mapped for as long as a tensor uses it, so pages that were read once do not stay in the process."""

    def __init__(self) -> None:
        self._maps: WeakValueDictionary[Path, mmap.mmap] = WeakValueDictionary()

    def __call__(self, entry: TensorEntry) -> Tensor:
        """Read-only. GGUF's quantised types come as flat bytes."""
        try:
            if (mapped := self._maps.get(entry.path)) is None:
                with entry.path.open("rb") as file:
                    mapped = self._maps[entry.path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            # torch warns that it has no read-only tensors.
            with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=UserWarning):
                data = torch.frombuffer(mapped, dtype=torch.uint8, count=entry.nbytes, offset=entry.offset)
        except (OSError, ValueError) as error:
            raise CheckpointError(f"{entry.path} has changed or gone since it was opened: {error}") from None
        if (dtype := _DTYPES.get(entry.dtype)) is None:
            return data
        return (data.clone() if entry.offset % dtype.itemsize else data).view(dtype).view(entry.shape)
