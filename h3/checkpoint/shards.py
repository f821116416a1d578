"""One part of a model, read from its files a tensor at a time."""

from collections.abc import Sequence
from pathlib import Path

import torch

from h3.checkpoint.mapping import Mapper
from h3.checkpoint.packed import Packed, Weight
from h3.checkpoint.tensor_catalogue import Fused, catalogue
from h3.checkpoint.wanted import Wanted
from h3.core.disk_cache import file_stamps


class Shards:
    """Opening checks every name, shape and type against the headers, and reads no weights."""

    def __init__(self, paths: Sequence[Path], wanted: Wanted, fused: Fused | None = None) -> None:
        self._found, self._map = catalogue(paths, wanted, fused or Fused()), Mapper()
        stamps = file_stamps(paths)
        self.stamp, self.file_bytes = (stamps, fused), sum(size for _, size, _ in stamps)  # `stamp` is for cache keys

    def add(self, other: "Shards") -> None:
        """Take on the tensors of other files, which may be packaged in another way."""
        self._found |= other._found
        self.stamp = [*self.stamp[0], *other.stamp[0]], self.stamp[1]
        self.file_bytes += other.file_bytes

    def read(self, name: str) -> Weight:
        found = self._found[name]
        encoding, parts = found.stored.encoding, {role: self._map(e) for role, e in found.stored.entries.items()}
        if found.factor:
            # The module wants weight norm's length and direction, and the file has only their product. The weight
            # serves as its own direction, except that a row of zeros would divide by zero, and gets ones.
            weight = Packed(encoding, parts).unpack(torch.float32)
            length = torch.linalg.vector_norm(weight, dim=tuple(range(1, weight.ndim)), keepdim=True)
            return length if found.factor == "weight_g" else torch.where(length > 0, weight, 1.0)
        if encoding.kind == "float" and not found.runs:
            return parts["values"].view(encoding.shape)
        return Packed(encoding, parts, found.runs)

    def nbytes(self, name: str) -> int:
        return self._found[name].nbytes
