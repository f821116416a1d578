"""Fill packets from a block's fused projection.

`parts` are views of a flat run of packets, and `places`, int32 (blocks, heads) with any strides, says which of them
each block of each head goes to.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.quantise import key_offsets, to_int8, to_three_bits, value_offsets
from h3.kernels.rounding.channels import norm_and_turn, partners
from h3.kernels.rounding.row_packets import PacketParts, Projected

_TOGETHER = 8  # the most heads that one program turns


def fill_queries(projected: Projected, parts: PacketParts, places: Tensor) -> None:
    _launch(projected, 0, None, parts.q, parts.q_scales, places, swizzled=False)


def fill_keys_and_values(
    projected: Projected, channels: Tensor, parts: PacketParts, places: Tensor, *, swizzled: bool
) -> None:
    _launch(projected, 1, channels, parts.k, parts.k_scales, places, swizzled=swizzled)
    v = projected.qkv[:, 2]
    _fill_values[places.shape[::-1]](
        v, channels, places, parts.v, parts.v_errors, *v.stride()[:2], *places.stride(), len(v),
        DIM=v.shape[2], PACKET=parts.v.stride(0), SWIZZLED=swizzled,
    )  # fmt: skip


def _launch(
    projected: Projected, part: int, channels: Tensor | None, out: Tensor, scales: Tensor, places: Tensor,
    *, swizzled: bool,
) -> None:  # fmt: skip
    qkv, gains, rope, eps = projected
    x, (blocks, heads) = qkv[:, part], places.shape
    together = max(1, min(_TOGETHER, blocks * heads // 256))  # fewer if the card would not be filled
    _fill_turned[triton.cdiv(heads, together), 4 * blocks](
        x, gains[part], rope.cos, rope.sin, channels, places, out, scales,
        *x.stride()[:2], *places.stride(), len(x), heads, together, eps,
        DIM=x.shape[2], PAIRS=rope.pairs, RUN=math.gcd(rope.pairs, 8), PACKET=out.stride(0), SWIZZLED=swizzled,
    )  # fmt: skip


@triton.jit(do_not_specialize=["place_step", "head_place_step", "rows", "heads", "together"])
def _fill_turned(
    x: tl.tensor, gains: tl.tensor, cos_table: tl.tensor, sin_table: tl.tensor, channels: tl.tensor, places: tl.tensor,
    out: tl.tensor, scales: tl.tensor,
    row_step: tl.int64, head_step: tl.int64, place_step: tl.tensor, head_place_step: tl.tensor, rows: tl.tensor,
    heads: tl.tensor, together: tl.tensor, eps: tl.float32,
    DIM: tl.constexpr, PAIRS: tl.constexpr, RUN: tl.constexpr, PACKET: tl.constexpr, SWIZZLED: tl.constexpr,
) -> None:  # fmt: skip
    """16 rows of Q, or with `channels` the 16 keys that share a scale, for `together` heads in turn.

    RoPE's tables are four times the size of a head's rows, so they stay in registers from head to head.
    """
    block, group = tl.program_id(1) // 4, tl.program_id(1) % 4
    key = tl.arange(0, 16) // 4 * 16 + group * 4 + tl.arange(0, 16) % 4
    row = block * 64 + key[:, None]
    own, partner = tl.arange(0, DIM)[None, :], partners(DIM, PAIRS, RUN)
    real = (row < rows) & (own < DIM)
    cos = tl.load(cos_table + row * DIM + own, real, 0.0) * tl.load(gains + own, real, 0.0).to(tl.float32)
    sin = tl.load(sin_table + row * DIM + own, real, 0.0) * tl.load(gains + partner, real, 0.0).to(tl.float32)

    first = tl.program_id(0) * together
    for head in tl.range(first, tl.minimum(first + together, heads), num_stages=1, loop_unroll_factor=2):
        packet = tl.load(places + block * place_step + head * head_place_step).to(tl.int64)
        values = norm_and_turn(x + row * row_step + head * head_step, partner, real, cos, sin, eps, DIM)
        if channels is None:
            scale = _int8_step(tl.max(_magnitude(values), 1))[:, None]
            tl.store(scales + packet * (PACKET // 4) + key[:, None], scale)
            to = key[:, None] * DIM + own
        else:
            values -= tl.load(channels + head * 3 * DIM + own, real, 0.0)
            scale = _int8_step(tl.max(tl.max(_magnitude(values), 1), 0))
            tl.store(scales + packet * (PACKET // 4) + group, scale)
            to = key_offsets(key, DIM, SWIZZLED)
        tl.store(out + packet * PACKET + to, to_int8(values * (1 / scale)))


@triton.jit
def _magnitude(x: tl.tensor) -> tl.tensor:
    """The bits of |x|, in whose order NaN is the largest. A NaN must reach the scale, since int8 would hide it."""
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _int8_step(magnitude: tl.tensor) -> tl.tensor:
    return (magnitude.to(tl.float32, bitcast=True) + 1e-12) / 127


@triton.jit(do_not_specialize=["place_step", "head_place_step", "rows"])
def _fill_values(
    v: tl.tensor, channels: tl.tensor, places: tl.tensor, out: tl.tensor, errors: tl.tensor,
    row_step: tl.int64, head_step: tl.int64, place_step: tl.tensor, head_place_step: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr, PACKET: tl.constexpr, SWIZZLED: tl.constexpr,
) -> None:  # fmt: skip
    head, block, channel = tl.program_id(0), tl.program_id(1), tl.arange(0, DIM)[None, :]
    row = block * 64 + tl.arange(0, 64)[:, None]
    packet = tl.load(places + block * place_step + head * head_place_step).to(tl.int64)
    channels += head * 3 * DIM + channel
    values = tl.load(v + row * row_step + head * head_step + channel, row < rows).to(tl.float32)
    values = tl.where(row < rows, values - tl.load(channels + DIM), 0.0) * (1 / tl.load(channels + 2 * DIM))
    rounded = to_three_bits(values)
    tl.store(errors + packet * (PACKET // 4) + tl.arange(0, DIM), tl.sum(values - rounded, 0))
    tl.store(out + packet * PACKET + value_offsets(DIM, SWIZZLED), rounded.to(tl.float8e4nv))
