"""From a rank's projected rows to their attention output.

A rank holds some rows of every head, and attention needs every row of some heads. Ulysses swaps the one for the other
and back. Here the heads go in groups, so that one group travels and another returns while a third attends.
"""

from typing import NamedTuple, Protocol

from torch import Tensor
from torch.cuda import Event

from h3.attention import Attention
from h3.config.parallel import ParallelSettings
from h3.kernels.block import Kernels, Rope
from h3.parallel.groups import Group, head_groups, lay_out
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
    if world.size > 1:
        return Exchange(attention, kernels, world, head_groups(heads, world.size, rows, settings.groups), rows)

    def attend(projected: Projected, *, step: int, layer: int) -> Tensor:
        qkv = projected.qkv.new_empty(3, rows, *projected.qkv.shape[2:])
        kernels.norm_rope(*projected, out=qkv.transpose(0, 1))
        return attention(*qkv, step=step, layer=layer)

    return attend


class Exchange:
    """Nothing here waits on the host, and nothing outlives a call.

    A tensor that crosses streams is held until the main stream has waited for the last transfer, and every stream's
    next work follows the main stream's. So the allocator cannot hand out memory that is still in use.
    """

    def __init__(
        self, attention: Attention, kernels: Kernels, world: World, counts: list[list[int]], rows: int
    ) -> None:
        self._attention, self._kernels, self._world, self._rows = attention, kernels, world, rows
        self._groups, places = lay_out(counts, world.counts(rows), world.rank)
        self._places = places.to(world.device)
        # The first group is packed apart, and travels while the rest are packed.
        first = sum(counts[0])
        self._packs = [(heads, self._places[:, heads].contiguous()) for heads in (slice(first), slice(first, None))]

    def __call__(self, projected: Projected, *, step: int, layer: int) -> Tensor:
        qkv, streams = projected.qkv, self._world.streams
        sent = qkv.new_empty(3, self._places.numel(), qkv.shape[-1])
        returned = qkv.new_empty(sent.shape[1:])
        received = [qkv.new_empty(3, self._rows * group.heads, qkv.shape[-1]) for group in self._groups]

        attended = []
        for number, (group, inputs) in enumerate(zip(self._groups, received, strict=True)):
            if number < len(self._packs):
                packed = self._pack(projected, sent, *self._packs[number])
            with streams.on(streams.link, after=packed):
                for part in range(3):
                    self._world.all_to_all(inputs[part], sent[part, group.slots], group.incoming, group.outgoing)
                arrived = streams.mark()
            with streams.on(streams.lane(number), after=arrived):
                attended.append((self._attend(group, inputs, step, layer), streams.mark()))

        # The link is first in, first out: queued any earlier, a return would hold up the inputs behind it.
        for group, (output, done) in zip(self._groups, attended, strict=True):
            with streams.on(streams.link, after=done):
                self._world.all_to_all(returned[group.slots], output, group.outgoing, group.incoming)
                home = streams.mark()
        streams.wait(home)
        return returned.index_select(0, self._places.view(-1)).unflatten(0, self._places.shape)

    def _pack(self, projected: Projected, sent: Tensor, heads: slice, places: Tensor) -> Event | None:
        qkv, *norm = projected
        self._kernels.norm_rope(qkv[:, :, heads], *norm, out=sent.transpose(0, 1), places=places)
        return self._world.streams.mark()

    def _attend(self, group: Group, inputs: Tensor, step: int, layer: int) -> Tensor:
        if not group.heads:
            return inputs[0]
        q, k, v = inputs.unflatten(1, (self._rows, group.heads))
        return self._attention(q, k, v, step=step, layer=layer).flatten(0, 1)
