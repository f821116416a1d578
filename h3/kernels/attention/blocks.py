"""What the attention kernels take and give."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.cuda import Event

KEY_BLOCK = 64  # rows


def count_blocks(rows: int, size: int = KEY_BLOCK) -> int:
    return -(-rows // size)


def log2_scale(dim: int) -> float:
    """Turns q . k into a logit in base 2."""
    return math.log2(math.e) / math.sqrt(dim)


@dataclass(frozen=True, eq=False)
class Kept:
    """The key blocks that each query block attends to."""

    query_block: int  # rows
    counts: Tensor  # int32 (heads, query blocks), at least 1
    # int16 (heads, query blocks, width): the kept blocks, ascending. Entries past the count are undefined, and so are
    # all those of a query block that keeps every key block.
    indices: Tensor
    mask: Tensor  # bool (heads, query blocks, key blocks): the same choice
    ready: Event | None = None  # fires when the tensors above are written, if that happens on another stream

    def wait(self) -> None:
        if self.ready is not None:
            self.ready.wait()


class Rounded(NamedTuple):
    """Q, K and V that are in 8 bits already, as h3/kernels/rounding makes them.

    K, V, `k_scales` and `channels` are those of quantise.py, but need not be contiguous over heads and blocks: all that
    belongs to one block of one head lies together in a packet, so the first five have the same strides in bytes.
    """

    q: Tensor  # int8 (heads, blocks, 64, dim)
    q_scales: Tensor  # fp32 (heads, blocks, 64): NaN for a row that was not finite
    k: Tensor
    v: Tensor
    k_scales: Tensor
    channels: Tensor
    q_means: Tensor  # contiguous (heads, cells x blocks, dim), as `router.pool` gives; empty for dense attention
    k_means: Tensor
    rows: int
    dtype: torch.dtype  # of the output


class AttendKernel(Protocol):
    def __call__(self, q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, *, bits: int = 16) -> Tensor:
        """Attention over contiguous (rows, heads, dim); dense if `kept` is None."""
