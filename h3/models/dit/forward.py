"""One forward of the DiT over this rank's rows. Only a step cache makes it wait for the device."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from h3.checkpoint.model_configs import DitConfig
from h3.kernels.block import BlockKernels, Modulation, Residual, Rope, Rows
from h3.kernels.block.operands import Hidden
from h3.models.dit.block_store import Blocks
from h3.models.dit.linear import Layer
from h3.models.dit.load import Block, End
from h3.models.dit.modulation import Tables
from h3.models.dit.step_cache import StepCache
from h3.parallel.ulysses import Attend, Projected
from h3.parallel.world import World


@dataclass(frozen=True)
class Stream:
    """The generated audio or video: its input and output layers, and which of its rows this rank holds."""

    embed: End
    head: End
    own: slice  # the rows that this rank holds, counted from the stream's first row
    local: slice  # the same rows, counted from this rank's first row
    counts: list[int]  # how many each rank holds

    @classmethod
    def of(cls, rows: range, world: World, total: int, embed: End, head: End) -> "Stream":
        """`rows` are the stream's rows in the whole sequence, which has `total` rows."""

        def overlap(inner: range | slice, outer: range | slice) -> slice:
            """`inner`, clipped to `outer` and counted from its start."""
            return slice(*(min(max(end, outer.start), outer.stop) - outer.start for end in (inner.start, inner.stop)))

        owned = [overlap(shard, rows) for shard in world.row_shards(total)]
        counts = [part.stop - part.start for part in owned]
        return cls(embed, head, owned[world.rank], overlap(rows, world.own_rows(total)), counts)


@dataclass(frozen=True)
class Run:
    """The DiT with all that one job's steps share. `Dit.prepare` makes it. Rows are this rank's only."""

    config: DitConfig
    kernels: BlockKernels
    blocks: Blocks
    final_gain: Tensor
    tables: Tables
    fixed: Tensor  # (rows, hidden): this rank's embedded text and conditions
    audio: Stream
    video: Stream
    slots: Tensor  # int32 (rows,): each row's slot in `tables`
    rope: Rope
    attend: Attend
    world: World
    cache: StepCache | None
    chunks: int = 1  # attention goes by groups of heads, and the MLP by runs of rows, in this many pieces

    def forward(self, video: Tensor, audio: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Velocities, pointing towards the clean clip, for float32 (rows, channels) of video and of audio."""
        device = self.fixed.device
        table = self.tables.blocks[step].to(device, non_blocking=True)
        final = Modulation(*self.tables.final[step].to(device, non_blocking=True))
        x = self.fixed.new_empty(len(self.slots), self.config.hidden_size)
        x[: len(self.fixed)] = self.fixed
        for stream, latents in ((self.audio, audio), (self.video, video)):
            x[stream.local] = stream.embed(latents[stream.own])

        layers = range(self.config.num_layers)
        if self.cache:
            self._cached_blocks(self.cache, x, layers, table, step)
            pending = None
        else:
            pending = self._blocks(x, layers, table, step)
        return self._velocity(self.video, x, pending, final), self._velocity(self.audio, x, pending, final)

    def _blocks(self, x: Tensor, layers: range, table: Tensor, step: int) -> Residual | None:
        """Update `x` in place. The last MLP's output may be returned, for the next norm's kernel to add."""
        pending, eps = None, self.config.norm_eps
        with closing(self.blocks.over(layers)) as blocks:
            for layer, block in zip(layers, blocks, strict=True):
                shift1, scale1, gate1, shift2, scale2, gate2 = table[layer]
                h = self.kernels.add_norm(
                    x, pending, block.norm1, Modulation(shift1, scale1), self.slots, eps, block.qkv.takes
                )
                del pending  # free it before attention, where memory peaks
                pending = _add(block.out, self._attention(block, h, step, layer), Hidden(x, gate1, self.slots))
                del h
                pending = self._mlp(block, Hidden(x, gate2, self.slots), pending, Modulation(shift2, scale2))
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

    def _attention(self, block: Block, h: Rows, step: int, layer: int) -> Rows:
        """The input of `block.out`."""
        heads, dim, eps = self.config.num_attention_heads, self.config.attention_head_dim, self.config.qk_norm_eps

        def attend(project: Layer, dtype: torch.dtype) -> Rows:
            projected = Projected(project(h).unflatten(1, (3, -1, dim)), block.qk_gains, self.rope, eps)
            return self.attend(projected, dtype, step=step, layer=layer)

        if self.chunks == 1:
            return attend(block.qkv, block.out.takes)
        mixed, whole = self.fixed.new_empty(len(self.slots), heads * dim), block.qkv.ready()
        for group in _pieces(heads, self.chunks):
            some = attend(whole.outputs(partial(_of_heads, group=group, heads=heads)), mixed.dtype)
            assert isinstance(some, Tensor)
            mixed[:, group.start * dim : group.stop * dim] = some
            del some
        del whole
        return self.kernels.quantise(mixed, block.out.takes)

    def _mlp(self, block: Block, hidden: Hidden, pending: Residual | None, by: Modulation) -> Residual | None:
        """`pending` is attention's output, unless that is in the hidden state already."""

        def through(up: Layer, down: Layer, rows: slice) -> Residual | None:
            x, slots, eps = hidden.x[rows], hidden.slots[rows], self.config.norm_eps
            residual = Residual(pending.update[rows], pending.gate) if pending else None
            wide: Rows = up(self.kernels.add_norm(x, residual, block.norm2, by, slots, eps, up.takes))
            wide = (self.kernels.quantise if up.gated else self.kernels.swiglu)(wide, down.takes)
            return _add(down, wide, Hidden(x, hidden.gate, slots))

        if self.chunks == 1:
            return through(block.up, block.down, slice(None))
        layers = block.up.ready(), block.down.ready()
        for rows in _pieces(len(hidden.x), self.chunks):
            if (piece := through(*layers, rows)) and pending:
                pending.update[rows] = piece.update  # these rows are in `x` by now, so their memory is reused
            del piece
        return Residual(pending.update, hidden.gate) if pending else None

    def _velocity(self, stream: Stream, x: Tensor, pending: Residual | None, final: Modulation) -> Tensor:
        rows, eps = stream.local, self.config.final_norm_eps
        residual = Residual(pending.update[rows], pending.gate) if pending else None
        h = self.kernels.add_norm(x[rows], residual, self.final_gain, final, self.slots[rows], eps, torch.float32)
        assert isinstance(h, Tensor)
        return self.world.gather(stream.head(h), stream.counts)


def _add(layer: Layer, rows: Rows, hidden: Hidden) -> Residual | None:
    """Add the layer's output to the hidden state if its product can, or else return it for the next norm to add."""
    if layer.product and layer.product.adds:
        layer(rows, into=hidden)
        return None
    return Residual(layer(rows), hidden.gate)


def _pieces(length: int, count: int) -> list[slice]:
    size = -(-length // count)
    return [slice(start, start + size) for start in range(0, length, size)]


def _of_heads(fused: Tensor, group: slice, heads: int) -> Tensor:
    """The rows of a fused Q, K and V that belong to some heads."""
    return fused.unflatten(0, (3, heads, -1))[:, group].flatten(0, 2).contiguous()
