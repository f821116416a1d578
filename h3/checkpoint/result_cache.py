"""Tensors that took many GiB of weights to compute, kept on disk so that the next run need not read those."""

from collections.abc import Callable
from dataclasses import dataclass

from safetensors.torch import load, save
from torch import Tensor

from h3.core.disk_cache import DiskCache

Results = dict[str, Tensor]  # on the CPU


@dataclass(frozen=True)
class ResultCache:
    disk: DiskCache | None = None  # under a key that stands for the weights and the code. None keeps nothing

    def __call__(self, make: Callable[[], Results], *key: object) -> Results:
        """What `make` gave for this key before, or gives now."""
        if self.disk and (stored := self.disk.get(*key)):
            return load(stored)
        results = make()
        if self.disk and self.disk.takes(sum(tensor.nbytes for tensor in results.values())):
            self.disk.put(save({name: tensor.contiguous() for name, tensor in results.items()}), *key)
        return results
