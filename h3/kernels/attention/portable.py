"""Dense and block-sparse attention in plain Triton, for every card from Ampere on.

In 8 bits Q and K are INT8. V and the softmax's weights are then FP8 from Ada on, and stay in 16 bits on Ampere.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import Kept, Rounded, count_blocks, log2_scale
from h3.kernels.attention.portable_step import add_keys, highest_logit, score_keys
from h3.kernels.attention.quantise import quantise, row_offsets, to_int8


class Tiling(NamedTuple):
    queries: int  # rows of one program
    keys: int  # of one step
    warps: int
    stages: int
    registers: int | None = None  # a cap for each thread, so that more programs fit on a multiprocessor


# By the bytes in an element of K and of V, and the rows in a query block. Tuned on an H200, within the 99 KiB of shared
# memory that a GeForce card has.
TILINGS = {
    (2, 2, 128): Tiling(128, 32, 4, 4),
    (2, 2, 64): Tiling(64, 32, 4, 3, 168),
    (1, 2, 128): Tiling(128, 32, 4, 4),
    (1, 2, 64): Tiling(64, 64, 4, 3, 168),
    (1, 1, 128): Tiling(64, 64, 4, 4, 168),
    (1, 1, 64): Tiling(64, 64, 4, 4, 168),
}


def attend(q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, *, bits: int = 16, fp8: bool = True) -> Tensor:
    """An `AttendKernel` for a head size of 32, 64 or 128. Without `fp8`, only Q and K are ever in 8 bits."""
    k, v, k_scales, channels = quantise(k, v, fp8=fp8) if bits == 8 else (k, v, None, None)
    return _launch(q, None, k, v, k_scales, channels, torch.empty_like(q), kept)


def attend_rounded(small: Rounded, kept: Kept | None = None) -> Tensor:
    """`attend` in 8 bits, for operands that are rounded already."""
    out = small.q.new_empty(small.rows, len(small.q), small.q.shape[3], dtype=small.dtype)
    return _launch(small.q, small.q_scales, small.k, small.v, small.k_scales, small.channels, out, kept)


def _launch(
    q: Tensor, q_scales: Tensor | None, k: Tensor, v: Tensor, k_scales: Tensor | None, channels: Tensor | None,
    out: Tensor, kept: Kept | None,
) -> Tensor:  # fmt: skip
    rows, heads, dim = out.shape
    steps = (0, 0, 0, 0) if k_scales is None else (*k.stride()[:2], *k_scales.stride()[:2])
    query_block, counts, indices = (kept.query_block, kept.counts, kept.indices) if kept else (128, None, None)
    width, tiling = 0 if indices is None else indices.shape[2], TILINGS[k.itemsize, v.itemsize, query_block]
    if kept:
        kept.wait()
    _attend[count_blocks(rows, tiling.queries), heads + 1 if kept else heads](
        q, k, v, out, counts, indices, q_scales, k_scales, channels, *steps, rows, heads, width, log2_scale(dim),
        DIM=dim, QUERY_BLOCK=query_block, TILE=tiling.queries, KEYS=tiling.keys,
        num_warps=tiling.warps, num_stages=tiling.stages, maxnreg=tiling.registers,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows", "heads", "width"])
def _attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    indices: tl.tensor,
    q_scales: tl.tensor,
    k_scales: tl.tensor,
    channels: tl.tensor,
    head_step: tl.tensor,
    block_step: tl.tensor,
    head_scale_step: tl.tensor,
    scale_step: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    head, first_row, count = tl.program_id(1), tl.program_id(0) * TILE, tl.cdiv(rows, 64)
    sparse = False
    if counts is not None:
        # The grid has one head too many. Dense query blocks take longest, so they run a head ahead and leave no tail.
        head -= (tl.load(counts + first_row // QUERY_BLOCK) < count).to(tl.int32)
        if (head < 0) | (head == heads):
            return
        entry = head.to(tl.int64) * tl.cdiv(rows, QUERY_BLOCK) + first_row // QUERY_BLOCK
        indices += entry * width
        sparse = tl.load(counts + entry) < count
        count = tl.load(counts + entry)

    row, first, first_scale = (
        first_row + tl.arange(0, TILE),
        head.to(tl.int64) * head_step,
        head.to(tl.int64) * head_scale_step,
    )
    if q_scales is not None:
        own = (row // 64).to(tl.int64)
        q += (first + own * block_step + row % 64 * DIM)[:, None] + tl.arange(0, DIM)[None, :]
        queries = tl.load(q, row[:, None] < rows, 0)
        scale *= tl.load(q_scales + first_scale + own * scale_step + row % 64, row < rows, 1.0)
    else:
        queries = tl.load(q + row_offsets(row, head, heads, DIM), row[:, None] < rows, 0.0)
        if k_scales is not None:
            queries = queries.to(tl.float32)
            step = tl.maximum(tl.max(tl.abs(queries), 1), 1e-12) / 127
            scale *= step + tl.sum(queries * 0.0, 1)  # NaN if the row is not finite, which integers would hide
            queries = to_int8(queries / step[:, None])

    FP8: tl.constexpr = v.dtype.element_ty.is_fp8()
    v += first if FP8 else head * DIM
    if k_scales is None:
        source = (k + head * DIM, v, k, block_step, scale_step, heads, rows)
    else:
        source = (k + first, v, k_scales + first_scale, block_step, scale_step, heads, rows)
    steps = count * (64 // KEYS)
    if FP8:
        shift = tl.full((TILE,), float("-inf"), tl.float32)
        total, result = _sweep(queries, scale, source, indices, sparse, steps, shift, KEYS)
        channels += head * 3 * DIM + tl.arange(0, DIM)[None, :]
        result = result / total[:, None] * tl.load(channels + 2 * DIM) + tl.load(channels + DIM)
    else:
        result = _sweep_under_one_shift(queries, scale, source, indices, sparse, steps, KEYS)
    out += (first_row.to(tl.int64) * heads + head) * DIM
    tl.store(
        out + (tl.arange(0, TILE)[:, None] * (heads * DIM) + tl.arange(0, DIM)[None, :]), result, row[:, None] < rows
    )


@triton.jit
def _sweep_under_one_shift(
    queries: tl.tensor,
    scale: tl.tensor,
    source: tl.tuple,
    indices: tl.tensor,
    sparse: tl.tensor,
    steps: tl.tensor,
    KEYS: tl.constexpr,
) -> tl.tensor:
    """Softmax is the same under any shift of a row, and bf16 has float32's range. So no running maximum is kept.

    The shift is guessed from the first step's keys. If the weights overflow, it is taken from all, and they run again.
    """
    WIDE: tl.constexpr = source[1].dtype.element_ty == tl.bfloat16
    result, looked = tl.zeros(queries.shape, tl.float32), steps * 0 + 1
    while looked > 0:
        shift = tl.full((queries.shape[0],), float("-inf"), tl.float32)
        for step in tl.range(looked, num_stages=1):
            scores, factors = score_keys(queries, scale, source, _start(indices, sparse, step, KEYS), KEYS, True)
            shift = tl.maximum(shift, highest_logit(scores, factors))
        total, result = _sweep(queries, scale, source, indices, sparse, steps, shift + (50 if WIDE else 0), KEYS)
        result /= total[:, None]
        overflowed = tl.max((total > (2.0**90 if WIDE else 2.0**15)).to(tl.int32)) > 0
        looked = tl.where(overflowed & (looked < steps), steps, 0)
    return result


@triton.jit
def _sweep(
    queries: tl.tensor,
    scale: tl.tensor,
    source: tl.tuple,
    indices: tl.tensor,
    sparse: tl.tensor,
    steps: tl.tensor,
    shift: tl.tensor,
    KEYS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Over all the kept keys, the sums of the weights and of the weighted values."""
    total, result = tl.zeros((queries.shape[0], 4), tl.float32), tl.zeros(queries.shape, tl.float32)
    whole = steps - 64 // KEYS  # only the last block can be part full
    for step in range(whole):
        start = _start(indices, sparse, step, KEYS)
        shift, total, result = add_keys(queries, scale, source, start, shift, total, result, KEYS, False)
    for step in tl.range(64 // KEYS, num_stages=1):
        start = _start(indices, sparse, whole + step, KEYS)
        shift, total, result = add_keys(queries, scale, source, start, shift, total, result, KEYS, True)
    return tl.sum(total, 1), result


@triton.jit
def _start(indices: tl.tensor, sparse: tl.tensor, step: tl.tensor, KEYS: tl.constexpr) -> tl.tensor:
    """The first row of a step's keys."""
    block = tl.cast(step, tl.int32) // (64 // KEYS)
    if indices is not None:
        block = tl.where(sparse, tl.load(indices + block, sparse).to(tl.int32), block)
    return block * 64 + step % (64 // KEYS) * KEYS
