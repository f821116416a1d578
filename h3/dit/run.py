"""One forward of the DiT over this rank's rows. Only a step cache makes it wait for the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from h3.dit.cache import StepCache
from h3.dit.linear import Linear
from h3.dit.load import Block
from h3.dit.modulation import Tables
from h3.kernels.block import Kernels, Modulation, Residual, Rope, Rows
from h3.kernels.block.operands import FP8
from h3.model_configs import DitConfig
from h3.parallel.ulysses import Attend, Projected
from h3.parallel.world import World


@dataclass(frozen=True)
class Stream:
    """Generated audio or video: its way into the model and out, and the part of it that this rank holds."""

    embed: Linear
    head: Linear
    held: slice  # of the stream's own rows
    local: slice  # the same rows, among this rank's
    counts: list[int]  # how many each rank holds

    @classmethod
    def of(cls, rows: range, world: World, total: int, embed: Linear, head: Linear) -> "Stream":
        """`rows` is the stream's place in a sequence of `total`."""

        def overlap(inner: range | slice, outer: range | slice) -> slice:
            """`inner`, clipped to `outer` and counted from its start."""
            return slice(*(min(max(end, outer.start), outer.stop) - outer.start for end in (inner.start, inner.stop)))

        held = [overlap(shard, rows) for shard in world.shards(total)]
        counts = [part.stop - part.start for part in held]
        return cls(embed, head, held[world.rank], overlap(rows, world.shard(total)), counts)


@dataclass(frozen=True)
class Run:
    config: DitConfig
    kernels: Kernels
    blocks: Sequence[Block]
    final_gain: Tensor
    tables: Tables
    fixed: Tensor  # (rows, hidden): this rank's embedded text and conditions
    audio: Stream
    video: Stream
    slots: Tensor  # int32 (rows,)
    rope: Rope
    attend: Attend
    world: World
    cache: StepCache | None

    def forward(self, video: Tensor, audio: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Velocities, pointing towards the clean clip, for float32 (rows, channels) of video and of audio."""
        device = self.fixed.device
        table = self.tables.blocks[step].to(device, non_blocking=True)
        final = Modulation(*self.tables.final[step].to(device, non_blocking=True))
        x = self.fixed.new_empty(len(self.slots), self.config.hidden_size)
        x[: len(self.fixed)] = self.fixed
        for stream, latents in ((self.audio, audio), (self.video, video)):
            x[stream.local] = stream.embed(latents[stream.held])

        layers = range(self.config.num_layers)
        if self.cache:
            self._cached_blocks(self.cache, x, layers, table, step)
            pending = None
        else:
            pending = self._blocks(x, layers, table, step)
        return self._velocity(self.video, x, pending, final), self._velocity(self.audio, x, pending, final)

    def _blocks(self, x: Tensor, layers: range, table: Tensor, step: int) -> Residual | None:
        """Update `x` in place. The last MLP's output is returned, for the next norm's kernel to add."""
        pending = None
        for layer in layers:
            block = self.blocks[layer]
            shift1, scale1, gate1, shift2, scale2, gate2 = table[layer]
            h = self._norm(x, pending, block.norm1, Modulation(shift1, scale1), block.qkv.takes)
            pending = Residual(self._attention(block, h, step, layer), gate1)
            h = self._norm(x, pending, block.norm2, Modulation(shift2, scale2), block.up.takes)
            pending = Residual(block.down(self.kernels.swiglu(block.up(h), block.down.takes)), gate2)
        return pending

    def _cached_blocks(self, cache: StepCache, x: Tensor, layers: range, table: Tensor, step: int) -> None:
        def added_by(some: range) -> Tensor:
            before = x.clone()
            if pending := self._blocks(x, some, table, step):
                x.addcmul_(pending.update, pending.gate[self.slots])
            return torch.sub(x, before, out=before)

        rest = cache.lookup(step, added_by(layers[:1]))
        if rest is None:
            cache.store(added_by(layers[1:]))
        else:
            x += rest

    def _norm(self, x: Tensor, pending: Residual | None, gain: Tensor, by: Modulation, dtype: torch.dtype) -> Rows:
        return self.kernels.add_norm(x, pending, gain, by, self.slots, self.config.norm_eps, dtype)

    def _attention(self, block: Block, h: Rows, step: int, layer: int) -> Tensor:
        qkv = block.qkv(h).unflatten(1, (3, self.config.num_attention_heads, -1))
        projected = Projected(qkv, block.qk_gains, self.rope, self.config.qk_norm_eps)
        mixed = self.attend(projected, step=step, layer=layer).flatten(1)
        return block.out(self.kernels.quantise(mixed) if block.out.takes == FP8 else mixed)

    def _velocity(self, stream: Stream, x: Tensor, pending: Residual | None, final: Modulation) -> Tensor:
        rows, eps = stream.local, self.config.final_norm_eps
        residual = Residual(pending.update[rows], pending.gate) if pending else None
        h = self.kernels.add_norm(x[rows], residual, self.final_gain, final, self.slots[rows], eps, torch.float32)
        return self.world.gather(stream.head(h), stream.counts)
