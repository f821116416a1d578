"""A packet holds all that 8-bit attention needs of 64 rows of one head. It is what ranks send each other."""

from typing import NamedTuple

import torch
from torch import Tensor

from h3.kernels.attention.blocks import KEY_BLOCK
from h3.kernels.block.operands import FP8, Rope

_PADDING = 60  # floats, so that every packet starts on a cache line


class Projected(NamedTuple):
    """A block's fused projection, and what turns it into Q, K and V."""

    qkv: Tensor  # (this rank's rows, 3, heads, dim)
    gains: Tensor  # (2, dim): of the Q and K norms
    rope: Rope
    eps: float

    def heads(self, some: slice) -> "Projected":
        return self._replace(qkv=self.qkv[:, :, some])


class PacketParts(NamedTuple):
    """Views of packets, with the packets' own axes in front."""

    q: Tensor  # int8 (64, dim)
    k: Tensor  # int8 (64, dim)
    v: Tensor  # float8 (dim, 64)
    v_errors: Tensor  # fp32 (dim,): what rounding took from the sum of the 64 values, in units of V's scale
    q_scales: Tensor  # fp32 (64,)
    k_scales: Tensor  # fp32 (4,)

    @classmethod
    def of(cls, packets: Tensor, dim: int) -> "PacketParts":
        q, k, v, floats = packets.tensor_split([part * KEY_BLOCK * dim for part in (1, 2, 3)], -1)
        v_errors, q_scales, k_scales, _ = floats.view(torch.float32).split([dim, KEY_BLOCK, 4, _PADDING], -1)
        q, k = (x.unflatten(-1, (KEY_BLOCK, dim)) for x in (q, k))
        return cls(q, k, v.view(FP8).unflatten(-1, (dim, KEY_BLOCK)), v_errors, q_scales, k_scales)


def empty_packets(*shape: int, dim: int, device: torch.device) -> Tensor:
    """int8 (*shape, bytes). At a head size of 128 a packet has 52% of the bytes of its Q, K and V in bf16."""
    size = 3 * KEY_BLOCK * dim + 4 * (dim + KEY_BLOCK + 4 + _PADDING)
    return torch.empty(*shape, size, dtype=torch.int8, device=device)
