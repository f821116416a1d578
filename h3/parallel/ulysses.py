"""Attention across ranks, by the Ulysses method.

A rank holds some rows of every head, but attention needs every row of a head. So the ranks exchange Q, K and V until
each has all the rows of some heads, attend, and exchange the output back. The heads go in groups, so that one group's
transfers overlap another's attention.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.cuda import Event

from h3.attention import Attention
from h3.config.parallel_settings import ParallelSettings
from h3.kernels.block import BlockKernels, Rope, Rows
from h3.parallel.attention_graph import Replayed
from h3.parallel.groups import head_groups, lay_out
from h3.parallel.world import World

# The most rows x heads on one rank for which attention is replayed as a CUDA graph. Above this the GPU takes longer to
# run a block than Python takes to launch it, and the graphs would hold over a GiB.
_MOST_REPLAYED = 800_000


class Projected(NamedTuple):
    """A block's fused projection, and what turns it into Q, K and V."""

    qkv: Tensor  # (this rank's rows, 3, heads, dim)
    gains: Tensor  # (2, dim): of the Q and K norms
    rope: Rope
    eps: float


class Attend(Protocol):
    def __call__(self, projected: Projected, dtype: torch.dtype, *, step: int, layer: int) -> Rows:
        """The attention output, contiguous (this rank's rows, heads * dim), as `dtype`: `qkv`'s, or 8 bits."""


def plan_exchange(
    attention: Attention, kernels: BlockKernels, world: World, settings: ParallelSettings, *, rows: int, heads: int
) -> Attend:
    if world.size > 1:
        return Exchange(attention, kernels, world, settings, rows=rows, heads=heads)

    def attend(projected: Projected, dtype: torch.dtype, *, step: int, layer: int) -> Rows:
        qkv = projected.qkv.new_empty(3, rows, *projected.qkv.shape[2:])
        kernels.norm_rope(*projected, out=qkv.transpose(0, 1))
        mixed = attention(*qkv, step=step, layer=layer).flatten(1)
        del qkv
        return kernels.quantise(mixed, dtype)

    return attend


class Exchange:
    """The Attend for several ranks. It only queues work, and never waits for the GPU.

    torch may reuse a freed tensor's memory as soon as the stream that allocated it is done with it, even if another
    stream is not. So every tensor that two streams use is kept until the main stream has waited for the last transfer,
    and the other streams start their next work only after the main stream's.
    """

    def __init__(
        self,
        attention: Attention,
        kernels: BlockKernels,
        world: World,
        settings: ParallelSettings,
        *,
        rows: int,
        heads: int,
    ) -> None:
        counts = head_groups(heads, world.size, rows, settings.groups)
        self._kernels, self._world, self._rows = kernels, world, rows
        self._groups, places = lay_out(counts, world.counts(rows), world.rank)
        self._places = places.to(world.device)
        # Packing is QK norm and RoPE, written straight into the send buffer. The first group is packed by itself, so
        # that it can be sent while the rest are packed.
        first = sum(counts[0])
        self._packs = [(some, self._places[:, some].contiguous()) for some in (slice(first), slice(first, None))]

        self._replays = settings.graphs and self._places.is_cuda and rows * heads <= _MOST_REPLAYED * world.size
        self._attentions = [Replayed(attention) if self._replays else attention for _ in self._groups]
        self._received: list[Tensor] = []  # receive buffers, kept between calls only if graphs need their addresses
        if self._replays:
            torch.cuda.empty_cache()  # free the last job's graphs now: that cannot be done during a capture

    def __call__(self, projected: Projected, dtype: torch.dtype, *, step: int, layer: int) -> Rows:
        qkv, world, streams = projected.qkv, self._world, self._world.streams
        sent = qkv.new_empty(3, self._places.numel(), qkv.shape[-1])
        returned = qkv.new_empty(sent.shape[1:])
        received = self._received or [qkv.new_empty(3, self._rows, g.heads, qkv.shape[-1]) for g in self._groups]
        if self._replays:
            self._received = received

        attended = []
        for number, (group, inputs) in enumerate(zip(self._groups, received, strict=True)):
            if number < len(self._packs):
                packed = self._pack(projected, sent, *self._packs[number])
            with streams.on(streams.link, after=packed):
                for target, source in zip(inputs.flatten(1, 2), sent[:, group.slots], strict=True):
                    world.all_to_all(target, source, group.incoming, group.outgoing)
                arrived = streams.mark()
            with streams.on(streams.lane(number), after=arrived):
                output = self._attentions[number](*inputs, step=step, layer=layer) if group.heads else inputs[0]
                attended.append((group, output.flatten(0, 1), streams.mark()))

        # Transfers run in the order queued. Outputs are queued after all inputs, because an output has to wait for its
        # attention and would hold up any input behind it.
        for group, output, done in attended:
            with streams.on(streams.link, after=done):
                world.all_to_all(returned[group.slots], output, group.outgoing, group.incoming)
                all_returned = streams.mark()
        streams.wait(all_returned)
        return self._kernels.take(returned, self._places, dtype)

    def _pack(self, projected: Projected, sent: Tensor, heads: slice, places: Tensor) -> Event | None:
        qkv, *norm = projected
        self._kernels.norm_rope(qkv[:, :, heads], *norm, out=sent.transpose(0, 1), places=places)
        return self._world.streams.mark()
