"""The first half of an exchange, in the model's own precision: pack Q, K and V, send them by groups, and attend."""

import torch
from torch import Tensor

from h3.attention import Attention
from h3.kernels.block import BlockKernels
from h3.kernels.rounding.row_packets import Projected
from h3.parallel.attention_graph import Replayed
from h3.parallel.groups import Attended, Group, packed_together
from h3.parallel.world import World

# The most rows x heads on one rank for which attention is replayed as a CUDA graph. Above this the GPU takes longer to
# run a block than Python takes to launch it, and the graphs would hold over a GiB.
_MOST_REPLAYED = 800_000


class WholeRows:
    def __init__(
        self,
        attention: Attention,
        kernels: BlockKernels,
        world: World,
        groups: list[Group],
        places: Tensor,
        *,
        graphs: bool,
    ) -> None:
        """`groups` and `places` are from `lay_out`, with a slot for each row of each head."""
        self._kernels, self._world, self._groups, self._slots = kernels, world, groups, places.numel()
        self._packs = [(some, places[:, some].contiguous()) for some in packed_together(groups)]
        self._replays = graphs and places.is_cuda and self._slots <= _MOST_REPLAYED
        self._attentions = [Replayed(attention) if self._replays else attention for _ in groups]
        self._received: list[Tensor] = []  # receive buffers, kept between calls only if graphs need their addresses
        if self._replays:
            torch.cuda.empty_cache()  # free the last job's graphs now: that cannot be done during a capture

    def __call__(self, projected: Projected, *, step: int, layer: int) -> list[Attended]:
        qkv, world, streams = projected.qkv, self._world, self._world.streams
        sent = qkv.new_empty(3, self._slots, qkv.shape[-1])
        received = self._received or [
            qkv.new_empty(3, group.rows, group.heads, qkv.shape[-1]) for group in self._groups
        ]
        if self._replays:
            self._received = received

        attended = []
        for number, (group, inputs) in enumerate(zip(self._groups, received, strict=True)):
            if number < len(self._packs):  # packing is QK norm and RoPE, written straight into the send buffer
                heads, places = self._packs[number]
                self._kernels.norm_rope(*projected.heads(heads), out=sent.transpose(0, 1), places=places)
                packed = streams.mark()
            with streams.on(streams.link, after=packed):
                for target, source in zip(inputs.flatten(1, 2), sent[:, group.slots], strict=True):
                    world.all_to_all(target, source, group.incoming, group.outgoing)
                arrived = streams.mark()
            with streams.on(streams.lane(number), after=arrived):
                output = self._attentions[number](*inputs, step=step, layer=layer) if group.heads else inputs[0]
                attended.append(Attended(output, streams.mark(), (sent, inputs)))
        return attended
