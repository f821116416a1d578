"""Dense and block-sparse attention in plain Triton: bf16 from Ampere on, 8 bits from Ada on."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import Kept, Rounded, count_blocks, log2_scale
from h3.kernels.attention.quantise import quantise, row_offsets, to_int8


def attend(q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, *, bits: int = 16) -> Tensor:
    """An `AttendKernel` for a head size of 32, 64 or 128."""
    return _launch(q, None, *(quantise(k, v) if bits == 8 else (k, v, None, None)), torch.empty_like(q), kept)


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
    width = 0 if indices is None else indices.shape[2]
    if kept:
        kept.wait()
    _attend[count_blocks(rows, query_block), heads](
        q, k, v, out, counts, indices, q_scales, k_scales, channels, *steps, rows, width, log2_scale(dim),
        DIM=dim, QUERY_BLOCK=query_block, num_warps=query_block // 16, num_stages=3,
    )  # fmt: skip
    return out


@triton.jit
def advance_softmax(scores: tl.tensor, scale: tl.tensor, top: tl.tensor, total: tl.tensor) -> tuple[tl.tensor, ...]:
    """One step of online softmax in base 2: the weights, what earlier ones shrink by, the new maximum and sum.

    `scale` is positive, one for each row, and turns a score into a logit.
    """
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    weights, decay = tl.exp2(scores * scale[:, None] - new_top[:, None]), tl.exp2(top - new_top)
    return weights, decay[:, None], new_top, total * decay + tl.sum(weights, 1)


@triton.jit
def _add_block(
    queries: tl.tensor,
    scale: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    k_scales: tl.tensor,
    block_step: tl.tensor,
    scale_step: tl.tensor,
    block: tl.tensor,
    rows: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    result: tl.tensor,
    DIM: tl.constexpr,
    LAST: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    head, key, channel = tl.program_id(1), tl.arange(0, 64), tl.arange(0, DIM)
    real = block * 64 + key < rows
    if k_scales is not None:
        at = tl.cast(block, tl.int64)
        keys = tl.load(k + at * block_step + key[None, :] * DIM + channel[:, None])
        values = tl.load(v + at * block_step + key[:, None] + channel[None, :] * 64)
        steps = tl.zeros((64,), tl.float32)
        for group in tl.static_range(4):
            steps = tl.where(key // 4 % 4 == group, tl.load(k_scales + at * scale_step + group), steps)
        scores = tl.dot(queries, keys).to(tl.float32) * steps[None, :]
    else:
        at = row_offsets(block * 64 + key, head, tl.num_programs(1), DIM)
        keys = tl.load(k + at, real[:, None], 0.0) if LAST else tl.load(k + at)
        values = tl.load(v + at, real[:, None], 0.0) if LAST else tl.load(v + at)
        scores = tl.dot(queries, tl.trans(keys))
    if LAST:
        scores = tl.where(real[None, :], scores, float("-inf"))
    weights, decay, top, total = advance_softmax(scores, scale, top, total)
    if k_scales is not None:
        # Summed outside the FP8 tensor cores, whose own running sum has only 13 bits.
        result = tl.fma(result, decay, tl.dot((weights * 448).to(tl.float8e4nv), values))
    else:
        result = tl.dot(weights.to(values.dtype), values, result * decay)
    return top, total, result


@triton.jit(do_not_specialize=["rows", "width"])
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
    width: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
) -> None:
    head, row = tl.program_id(1), tl.program_id(0) * QUERY_BLOCK + tl.arange(0, QUERY_BLOCK)
    at = row_offsets(row, head, tl.num_programs(1), DIM)
    scale = tl.zeros((QUERY_BLOCK,), tl.float32) + scale
    if k_scales is not None:
        first, first_scale = head.to(tl.int64) * head_step, head.to(tl.int64) * head_scale_step
        k, v, k_scales = k + first, v + first, k_scales + first_scale
    if q_scales is not None:
        own = (row // 64).to(tl.int64)
        q += (first + own * block_step + row % 64 * DIM)[:, None] + tl.arange(0, DIM)[None, :]
        queries = tl.load(q, row[:, None] < rows, 0)
        scale *= tl.load(q_scales + first_scale + own * scale_step + row % 64, row < rows, 1.0)
    elif k_scales is None:
        queries = tl.load(q + at, row[:, None] < rows, 0.0)
    else:
        queries = tl.load(q + at, row[:, None] < rows, 0.0).to(tl.float32)
        step = tl.maximum(tl.max(tl.abs(queries), 1), 1e-12) / 127
        scale *= step + tl.sum(queries * 0.0, 1)  # NaN if the row is not finite, which integers would hide
        queries = to_int8(queries / step[:, None])
    count = tl.cdiv(rows, 64)
    if counts is not None:
        entry = head.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
        indices += entry * width
        sparse = tl.load(counts + entry) < count
        count = tl.load(counts + entry)

    top, total = tl.full((QUERY_BLOCK,), float("-inf"), tl.float32), tl.zeros((QUERY_BLOCK,), tl.float32)
    result = tl.zeros((QUERY_BLOCK, DIM), tl.float32)
    for position in range(count - 1):
        block = position if counts is None else _listed(indices, position, sparse)
        top, total, result = _add_block(
            queries, scale, k, v, k_scales, block_step, scale_step, block, rows, top, total, result, DIM, False
        )
    last = count - 1 if counts is None else _listed(indices, count - 1, sparse)  # only this one can be part full
    top, total, result = _add_block(
        queries, scale, k, v, k_scales, block_step, scale_step, last, rows, top, total, result, DIM, True
    )

    result /= total[:, None]
    if k_scales is not None:
        channels += head * 3 * DIM + tl.arange(0, DIM)[None, :]
        result = result * (tl.load(channels + 2 * DIM) / 448) + tl.load(channels + DIM)
    tl.store(out + at, result, row[:, None] < rows)


@triton.jit
def _listed(indices: tl.tensor, position: tl.tensor, sparse: tl.tensor) -> tl.tensor:
    return tl.where(sparse, tl.load(indices + position, sparse).to(tl.int32), position)
