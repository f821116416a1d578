"""The first half of an exchange, for 8-bit attention: round Q, K and V into packets, send them by groups, and attend.

Each rank rounds its own rows exactly as one GPU would, so sending 8 bits adds no error. Nearly half the traffic is
saved, and a group that has arrived is ready to be routed.
"""

import torch
from torch import Tensor

from h3.attention.base import Rounding
from h3.kernels.attention.blocks import Rounded, count_blocks
from h3.kernels.rounding.channels import measure, settle
from h3.kernels.rounding.fill import fill_keys_and_values, fill_queries
from h3.kernels.rounding.row_packets import PacketParts, Projected, empty_packets
from h3.kernels.rounding.unpacking import open_packets
from h3.parallel.groups import Attended, lay_out, packed_together
from h3.parallel.world import World


def attend_alone(projected: Projected, rounding: Rounding) -> Tensor:
    """(rows, heads, dim) on a rank that has all the rows."""
    rows, _, heads, dim = projected.qkv.shape
    blocks, device = count_blocks(rows), projected.qkv.device
    channels = settle(measure(projected), rows)
    packets = empty_packets(heads * blocks, dim=dim, device=device)
    parts, places = PacketParts.of(packets, dim), torch.arange(len(packets), dtype=torch.int32, device=device)
    places = places.view(heads, blocks).T  # a head's packets lie together
    fill_queries(projected, parts, places)
    fill_keys_and_values(projected, channels, parts, places, swizzled=rounding.swizzled)
    small = _open(packets.view(heads, blocks, -1), channels, rows, projected.qkv, rounding)
    return rounding.attend(small, rounding.route(small))


class RoundedRows:
    def __init__(self, world: World, counts: list[list[int]], rows: int) -> None:
        """`counts` is from `head_groups`. Every rank's rows must start at a whole block."""
        blocks = [count_blocks(shard.stop - shard.start) for shard in world.row_shards(rows)]
        self._groups, places = lay_out(counts, blocks, world.rank)
        self._world, self._rows, self._places = world, rows, places.to(world.device, non_blocking=True)

    def __call__(self, projected: Projected, rounding: Rounding) -> list[Attended]:
        world, streams, places, dim = self._world, self._world.streams, self._places, projected.qkv.shape[3]
        sent = empty_packets(places.numel(), dim=dim, device=places.device)
        received = [empty_packets(group.rows, group.heads, dim=dim, device=places.device) for group in self._groups]
        parts, packs = PacketParts.of(sent, dim), packed_together(self._groups)

        # K and V are rounded around the means of all ranks' rows. Q is not, so it is rounded while the sums travel.
        own = measure(projected, copies=world.size)
        with streams.on(streams.link, after=streams.mark()):
            world.all_to_all(totals := torch.empty_like(own), own, [1] * world.size, [1] * world.size)
            channels, settled = settle(totals, self._rows), streams.mark()
        fill_queries(projected, parts, places)
        streams.wait(settled)

        attended = []
        for number, (group, packets) in enumerate(zip(self._groups, received, strict=True)):
            if number < len(packs):
                some = packs[number]
                fill_keys_and_values(
                    projected.heads(some), channels[some], parts, places[:, some], swizzled=rounding.swizzled
                )
                packed = streams.mark()
            with streams.on(streams.link, after=packed):
                world.all_to_all(packets.flatten(0, 1), sent[group.slots], group.incoming, group.outgoing)
                arrived = streams.mark()
            if not group.heads:
                attended.append(Attended(projected.qkv.new_empty(0, 0, dim), arrived, (sent, channels)))
                continue
            with streams.on(streams.routing, after=arrived):
                small = _open(packets.transpose(0, 1), channels[group.own], self._rows, projected.qkv, rounding)
                kept, routed = rounding.route(small), streams.mark()
            with streams.on(streams.lane(number), after=routed):
                attended.append(Attended(rounding.attend(small, kept), streams.mark(), (sent, channels, small, kept)))
        return attended


def _open(packets: Tensor, channels: Tensor, rows: int, qkv: Tensor, rounding: Rounding) -> Rounded:
    """`packets` are (heads, blocks, bytes)."""
    parts = PacketParts.of(packets, qkv.shape[3])
    return open_packets(parts, channels, rows, qkv.dtype, cells=rounding.cells, swizzled=rounding.swizzled)
