"""An attention layer's cache of keys and values, and the sizes by which a sparse layer picks blocks from it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# Up to this many rows are a decode step, which is split along the keys; more are a prefill chunk.
DECODE_ROWS = 8


@dataclass(frozen=True)
class Sparsity:
    block: int = 128  # keys in a block
    top: int = 16  # blocks that a row attends to, for each KV group
    local: int = 1  # the newest blocks, which are always among them


@dataclass(frozen=True)
class LayerCache:
    """One layer's cache. `groups` is its number of KV heads.

    It keeps no length, since a row reads only up to its own position. To undo rejected tokens, the next call just
    starts at an earlier position.
    """

    keys: Tensor  # (groups, capacity, dim)
    values: Tensor
    index_keys: Tensor  # (capacity, dim) in a sparse layer, (0, dim) in a dense one

    @classmethod
    def allocate(cls, groups: int, context: int, like: Tensor, dim: int, sparsity: Sparsity | None = None) -> Self:
        """Room for `context` tokens in whole blocks, with the dtype and device of `like`."""
        capacity = -(-context // sparsity.block) * sparsity.block if sparsity else context
        keys = like.new_zeros(groups, capacity, dim)
        return cls(keys, torch.zeros_like(keys), like.new_zeros(capacity if sparsity else 0, dim))

    @property
    def capacity(self) -> int:
        return self.keys.shape[1]

    @property
    def index_heads(self) -> int:
        return len(self.keys) if len(self.index_keys) else 0
