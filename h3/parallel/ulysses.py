"""From a rank's projected rows to their attention output."""

from typing import NamedTuple, Protocol

from torch import Tensor

from h3.attention import Attention
from h3.config.parallel import ParallelSettings
from h3.kernels.block import Kernels, Rope
from h3.parallel.world import World


class Projected(NamedTuple):
    """A block's fused projection, and what turns it into Q, K and V."""

    qkv: Tensor  # (this rank's rows, 3, heads, dim)
    gains: Tensor  # (2, dim): of the Q and K norms
    rope: Rope
    eps: float


class Attend(Protocol):
    def __call__(self, projected: Projected, *, step: int, layer: int) -> Tensor:
        """Contiguous (this rank's rows, heads, dim)."""


def plan_exchange(
    attention: Attention, kernels: Kernels, world: World, settings: ParallelSettings, *, rows: int, heads: int
) -> Attend:
    def attend(projected: Projected, *, step: int, layer: int) -> Tensor:
        qkv = projected.qkv.new_empty(3, rows, *projected.qkv.shape[2:])
        kernels.norm_rope(*projected, out=qkv.transpose(0, 1))
        return attention(*qkv, step=step, layer=layer)

    return attend
