"""Each channel's mean and range over all rows, which K and V are rounded around.

Every block of 64 rows is summed alone in fp32, and the blocks in fp64. That loses next to nothing, so the result does
not depend on how the blocks are shared out between ranks.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import count_blocks
from h3.kernels.rounding.row_packets import Projected

# K's mean is taken from one row in this many. Softmax is the same whatever is subtracted from all keys, so a rough mean
# costs no accuracy.
_SAMPLE = 8


def measure(projected: Projected, copies: int = 1) -> Tensor:
    """fp64 (copies, heads, 3, dim), all alike: the sum of the sampled keys, the sum of V, and V's largest magnitude."""
    qkv, gains, rope, eps = projected
    rows, _, heads, dim = qkv.shape
    blocks, together = count_blocks(rows), max(1, 1024 // dim)
    each = qkv.new_empty(blocks, heads, 3, dim, dtype=torch.float32)
    totals = qkv.new_empty(copies, heads, 3, dim, dtype=torch.float64)
    _measure_block[blocks, triton.cdiv(heads, together)](
        qkv, gains, rope.cos, rope.sin, each, *qkv.stride()[:3], rows, heads, eps,
        DIM=dim, PAIRS=rope.pairs, RUN=math.gcd(rope.pairs, 8), SAMPLE=_SAMPLE, HEADS=together,
    )  # fmt: skip
    _total_blocks[heads, 3, dim // 32](each, totals, blocks, DIM=dim, COPIES=copies)
    return totals


def settle(totals: Tensor, rows: int) -> Tensor:
    """The `channels` of attention's Quantised, from what `measure` gave on each rank. `rows` counts all ranks'."""
    ranks, heads, _, dim = totals.shape
    channels = totals.new_empty(heads, 3, dim, dtype=torch.float32)
    _settle[(heads,)](totals, channels, rows, triton.cdiv(rows, _SAMPLE), DIM=dim, RANKS=ranks, num_warps=1)
    return channels


@triton.jit
def partners(DIM: tl.constexpr, PAIRS: tl.constexpr, RUN: tl.constexpr) -> tl.tensor:
    """(1, DIM): the channel that each turns with under RoPE. They load RUN at a time."""
    own = tl.arange(0, DIM)
    partner = tl.where(own < PAIRS, own + PAIRS, tl.where(own < 2 * PAIRS, own - PAIRS, own))
    return tl.max_contiguous(tl.multiple_of(partner, RUN), RUN)[None, :]


@triton.jit
def norm_and_turn(
    source: tl.tensor, partner: tl.tensor, mask: tl.tensor, cos: tl.tensor, sin: tl.tensor, eps: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """QK norm and RoPE of the heads at the (n, 1) pointers `source`. The norm's gains are in `cos` and `sin`."""
    x = tl.load(source + tl.arange(0, DIM)[None, :], mask, 0.0).to(tl.float32)
    other = tl.load(source + partner, mask, 0.0).to(tl.float32)
    # An explicit fma, so that a head's last bits do not depend on its position.
    return tl.fma(x, cos, other * sin) * tl.rsqrt(tl.sum(x * x, 1) / DIM + eps)[:, None]


@triton.jit(do_not_specialize=["rows", "heads"])
def _measure_block(
    qkv: tl.tensor, gains: tl.tensor, cos_table: tl.tensor, sin_table: tl.tensor, out: tl.tensor,
    row_step: tl.int64, part_step: tl.int64, head_step: tl.int64, rows: tl.tensor, heads: tl.tensor, eps: tl.float32,
    DIM: tl.constexpr, PAIRS: tl.constexpr, RUN: tl.constexpr, SAMPLE: tl.constexpr, HEADS: tl.constexpr,
) -> None:  # fmt: skip
    """Walks down one block of HEADS heads, so that each thread keeps to its own channels."""
    block, head = tl.program_id(0), (tl.program_id(1) * HEADS + tl.arange(0, HEADS))[:, None]
    own, partner = tl.arange(0, DIM)[None, :], partners(DIM, PAIRS, RUN)
    real = (head < heads) & (own < DIM)  # also used for the tables, so that they load in the same layout as K
    gain = tl.load(gains + DIM + own, real, 0.0).to(tl.float32)
    partner_gain = tl.load(gains + DIM + partner, real, 0.0).to(tl.float32)
    zeros = tl.zeros((HEADS, DIM), tl.float32)
    k_sum, v_sum, v_top = zeros, zeros, zeros
    for row in range(block * 64, tl.minimum(block * 64 + 64, rows), SAMPLE):
        source = qkv + tl.cast(row, tl.int64) * row_step + part_step + head * head_step
        for later in tl.static_range(SAMPLE):
            values = tl.load(source + part_step + later * row_step + own, real & (row + later < rows), 0.0)
            v_sum += values.to(tl.float32)
            v_top = tl.maximum(v_top, tl.abs(values.to(tl.float32)))
        cos = tl.load(cos_table + row * DIM + own, real, 0.0) * gain
        sin = tl.load(sin_table + row * DIM + own, real, 0.0) * partner_gain
        k_sum += norm_and_turn(source, partner, real, cos, sin, eps, DIM)
    out += (block.to(tl.int64) * heads + head) * 3 * DIM + own
    tl.store(out, k_sum, real)
    tl.store(out + DIM, v_sum, real)
    tl.store(out + 2 * DIM, v_top, real)


@triton.jit(do_not_specialize=["blocks"])
def _total_blocks(each: tl.tensor, out: tl.tensor, blocks: tl.tensor, DIM: tl.constexpr, COPIES: tl.constexpr) -> None:
    width, part = tl.num_programs(0) * 3 * DIM, tl.program_id(1)
    column = (tl.program_id(0) * 3 + part) * DIM + tl.program_id(2) * 32 + tl.arange(0, 32)
    sums, tops = tl.zeros((128, 32), tl.float64), tl.zeros((128, 32), tl.float32)
    for start in range(0, blocks, 128):
        block = start + tl.arange(0, 128)[:, None]
        values = tl.load(each + block.to(tl.int64) * width + column[None, :], block < blocks, 0.0)
        sums, tops = sums + values.to(tl.float64), tl.maximum(tops, values)
    total = tl.where(part == 2, tl.max(tops, 0).to(tl.float64), tl.sum(sums, 0))
    for copy in tl.static_range(COPIES):
        tl.store(out + copy * width + column, total)


@triton.jit(do_not_specialize=["rows", "sampled"])
def _settle(
    totals: tl.tensor, channels: tl.tensor, rows: tl.tensor, sampled: tl.tensor, DIM: tl.constexpr, RANKS: tl.constexpr
) -> None:
    column, zeros = tl.program_id(0) * 3 * DIM + tl.arange(0, DIM), tl.zeros((DIM,), tl.float64)
    k_sum, v_sum, v_top = zeros, zeros, zeros
    for rank in tl.static_range(RANKS):
        theirs = totals + rank * tl.num_programs(0) * 3 * DIM + column
        k_sum, v_sum = k_sum + tl.load(theirs), v_sum + tl.load(theirs + DIM)
        v_top = tl.maximum(v_top, tl.load(theirs + 2 * DIM))
    v_mean = v_sum.to(tl.float32) / rows
    tl.store(channels + column, k_sum.to(tl.float32) / sampled)
    tl.store(channels + column + DIM, v_mean)
    tl.store(channels + column + 2 * DIM, tl.maximum(v_top.to(tl.float32) + tl.abs(v_mean), 1e-12) / 448)
