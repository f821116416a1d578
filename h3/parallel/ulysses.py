"""Attention across ranks, by the Ulysses method.

A rank holds some rows of every head, but attention needs every row of a head. So the ranks exchange Q, K and V until
each has all the rows of some heads, attend, and exchange the output back. The heads go in groups, so that one group's
transfers overlap another's attention.
"""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import torch

from h3.attention import Attention
from h3.config.parallel_settings import ParallelSettings
from h3.kernels.attention.blocks import count_blocks
from h3.kernels.block import BlockKernels, Rows
from h3.kernels.rounding.row_packets import Projected
from h3.parallel.groups import head_groups, lay_out
from h3.parallel.whole_rows import WholeRows
from h3.parallel.world import World

if TYPE_CHECKING:
    from h3.parallel.rounded_rows import RoundedRows

__all__ = ["Attend", "Exchange", "Projected", "plan_exchange"]


class Attend(Protocol):
    def __call__(self, projected: Projected, dtype: torch.dtype, *, step: int, layer: int) -> Rows:
        """The attention output, contiguous (this rank's rows, heads * dim), as `dtype`: `qkv`'s, or 8 bits."""


def plan_exchange(
    attention: Attention,
    kernels: BlockKernels,
    world: World,
    settings: ParallelSettings,
    *,
    rows: int,
    heads: int,
    round_first: bool = True,
) -> Attend:
    """With `round_first`, 8-bit attention's operands are rounded straight from the projection, and sent in 8 bits.

    That is the quicker way on any number of ranks: `h3 bench ulysses-packing` compares the two.
    """
    round_first &= kernels.name == "triton"  # it has no torch version
    if world.size > 1:
        return Exchange(attention, kernels, world, settings, rows=rows, heads=heads, round_first=round_first)
    return partial(_attend_alone, attention, kernels, round_first)


def _attend_alone(
    attention: Attention,
    kernels: BlockKernels,
    round_first: bool,
    projected: Projected,
    dtype: torch.dtype,
    *,
    step: int,
    layer: int,
) -> Rows:
    if round_first and (rounding := attention.rounding(step=step, layer=layer)):
        from h3.parallel.rounded_rows import attend_alone

        mixed = attend_alone(projected, rounding)
    else:
        qkv = projected.qkv.new_empty(projected.qkv.transpose(0, 1).shape)
        kernels.norm_rope(*projected, out=qkv.transpose(0, 1))
        mixed = attention(*qkv, step=step, layer=layer)
        del qkv
    return kernels.quantise(mixed.flatten(1), dtype)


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
        round_first: bool,
    ) -> None:
        self._attention, self._kernels, self._world, self._rows = attention, kernels, world, rows
        self._counts = head_groups(heads, world.size, rows, settings.groups)
        shards = world.row_shards(rows)
        self._round_first = round_first and count_blocks(rows) >= world.size  # every rank then has whole blocks
        self._groups, places = lay_out(self._counts, [shard.stop - shard.start for shard in shards], world.rank)
        self._places = places.to(world.device)
        self._whole = WholeRows(attention, kernels, world, self._groups, self._places, graphs=settings.graphs)

    @cached_property
    def _rounded(self) -> "RoundedRows":
        from h3.parallel.rounded_rows import RoundedRows

        return RoundedRows(self._world, self._counts, self._rows)

    def __call__(self, projected: Projected, dtype: torch.dtype, *, step: int, layer: int) -> Rows:
        streams, qkv = self._world.streams, projected.qkv
        returned = qkv.new_empty(self._places.numel(), qkv.shape[-1])
        rounding = self._attention.rounding(step=step, layer=layer) if self._round_first else None
        attended = self._rounded(projected, rounding) if rounding else self._whole(projected, step=step, layer=layer)

        # Transfers run in the order queued. Outputs are queued after all inputs, because an output has to wait for its
        # attention and would hold up any input behind it.
        for group, (output, done, _) in zip(self._groups, attended, strict=True):
            with streams.on(streams.link, after=done):
                self._world.all_to_all(returned[group.slots], output.flatten(0, 1), group.outgoing, group.incoming)
                all_returned = streams.mark()
        streams.wait(all_returned)
        return self._kernels.take(returned, self._places, dtype)
