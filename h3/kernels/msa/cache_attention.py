"""Attention over the cache: sparse and dense, for a decode step and for a prefill chunk.

A decode step is split along the keys and merged. The splits do not depend on the number of rows, and a masked key adds
an exact zero, so a row verified among others has the same bits as that row decoded alone.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from h3.kernels.msa.kv_cache import DECODE_ROWS, LayerCache, Sparsity
from h3.kernels.msa.selection import (
    choose_blocks,
    overlaps_launches,
    score_blocks,
    stages,
    top_blocks,
    top_constants,
)

DENSE_SPLITS = 64


@triton.jit
def _empty_state(TILE: tl.constexpr, DIM: tl.constexpr) -> tuple[tl.tensor, ...]:
    # A finite floor keeps a split that sees no key free of NaN.
    return tl.full((TILE,), -1e30, tl.float32), tl.zeros((TILE,), tl.float32), tl.zeros((TILE, DIM), tl.float32)


@triton.jit
def _accumulate(
    query: tl.tensor, keys: tl.tensor, values: tl.tensor, token: tl.tensor, stored: tl.tensor, visible: tl.tensor,
    peak: tl.tensor, total: tl.tensor, acc: tl.tensor,
    SCALE: tl.constexpr, DIM: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """One step of online softmax, in base 2, over the cache rows `token`."""
    offset = token[:, None] * DIM + tl.arange(0, DIM)
    key = tl.load(keys + offset, mask=stored[:, None], other=0.0)
    value = tl.load(values + offset, mask=stored[:, None], other=0.0)
    logits = tl.where(visible, tl.dot(query, tl.trans(key), input_precision="ieee") * SCALE, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    weight, decay = tl.exp2(logits - new_peak[:, None]), tl.exp2(peak - new_peak)
    acc = tl.dot(weight.to(value.dtype), value, acc * decay[:, None], input_precision="ieee")
    return new_peak, total * decay + tl.sum(weight, 1), acc


@triton.jit
def _store_split(
    parts: tl.tensor, log_sums: tl.tensor, at: tl.tensor, real: tl.tensor, peak: tl.tensor, total: tl.tensor,
    acc: tl.tensor,
    DIM: tl.constexpr,
) -> None:  # fmt: skip
    total = tl.maximum(total, 1e-30)
    tl.store(parts + at[:, None] * DIM + tl.arange(0, DIM), acc * (1 / total)[:, None], mask=real[:, None])
    tl.store(log_sums + at, peak + tl.log2(total), mask=real)


@triton.jit
def _sparse_decode(
    queries: tl.tensor, keys: tl.tensor, values: tl.tensor, scores: tl.tensor, champions: tl.tensor, start: tl.tensor,
    parts: tl.tensor, log_sums: tl.tensor, capacity: tl.tensor,
    GROUPS: tl.constexpr, HEADS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr, SCALE: tl.constexpr,
    BLOCK: tl.constexpr, STEP: tl.constexpr, OVERLAP: tl.constexpr, TOP: tl.constexpr,
    SLOTS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One row's KV group on one of its chosen blocks, STEP keys at a time."""
    slot, column = tl.program_id(0), tl.program_id(1)
    head, real = column * HEADS + tl.arange(0, TILE), tl.arange(0, TILE) < HEADS
    position = tl.minimum(tl.load(start).to(tl.int32) + column // GROUPS, capacity - 1)
    query = tl.load(queries + head[:, None] * DIM + tl.arange(0, DIM), mask=real[:, None], other=0.0)
    if OVERLAP:
        gdc_launch_dependents()
        gdc_wait()
    blocks = top_blocks(scores, champions, column, position // BLOCK, TOP, SLOTS, LANES, DEPTH)
    block = tl.sum(tl.where(tl.arange(0, SLOTS) == slot, blocks, 0))
    group = (column % GROUPS).to(tl.int64) * capacity * DIM
    peak, total, acc = _empty_state(TILE, DIM)
    # An unused slot's range is empty. It counts from 0 because Triton 3.8 loses the loads' alignment, and with it
    # their pipelining, when a loop's first value comes from top-k.
    for done in range(0, tl.where(block < 0, 0, tl.minimum(BLOCK, position + 1 - block * BLOCK)), STEP):
        token = block * BLOCK + done + tl.arange(0, STEP)
        seen = token <= position
        peak, total, acc = _accumulate(
            query, keys + group, values + group, token, seen, seen[None, :], peak, total, acc, SCALE, DIM
        )
    _store_split(parts, log_sums, head * TOP + slot, real, peak, total, acc, DIM)


@triton.jit
def _sparse_prefill(
    queries: tl.tensor, keys: tl.tensor, values: tl.tensor, blocks: tl.tensor, start: tl.tensor, out: tl.tensor,
    capacity: tl.tensor,
    GROUPS: tl.constexpr, HEADS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr, SCALE: tl.constexpr,
    BLOCK: tl.constexpr, TOP: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """One row's KV group on all of its chosen blocks, STEP keys at a time."""
    column = tl.program_id(0) * GROUPS + tl.program_id(1)
    at = (column * HEADS + tl.arange(0, TILE))[:, None] * DIM + tl.arange(0, DIM)
    real = (tl.arange(0, TILE) < HEADS)[:, None]
    position = tl.minimum(tl.load(start).to(tl.int32) + tl.program_id(0), capacity - 1)
    query = tl.load(queries + at, mask=real, other=0.0)
    group = tl.program_id(1).to(tl.int64) * capacity * DIM
    peak, total, acc = _empty_state(TILE, DIM)
    for done in range(0, tl.minimum(TOP, position // BLOCK + 1) * BLOCK, STEP):
        block = tl.load(blocks + column * TOP + done // BLOCK)
        token = block * BLOCK + done % BLOCK + tl.arange(0, STEP)
        seen = (block >= 0) & (token <= position)
        peak, total, acc = _accumulate(
            query, keys + group, values + group, token, seen, seen[None, :], peak, total, acc, SCALE, DIM
        )
    tl.store(out + at, acc / total[:, None], mask=real)


@triton.jit(do_not_specialize=["rows"])
def _dense(
    queries: tl.tensor, keys: tl.tensor, values: tl.tensor, start: tl.tensor, parts: tl.tensor, log_sums: tl.tensor,
    rows: tl.tensor, capacity: tl.tensor,
    GROUPS: tl.constexpr, HEADS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr, SCALE: tl.constexpr,
    SPLITS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """TILE of a KV group's (row, head) pairs on every SPLITS-th run of STEP keys."""
    pair, split = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(2)
    row, real = pair // HEADS, pair < rows * HEADS
    head = (row * GROUPS + tl.program_id(1)) * HEADS + pair % HEADS
    first = tl.load(start).to(tl.int32)
    position = tl.minimum(first + row, capacity - 1)
    last = tl.minimum(first + tl.minimum(((tl.program_id(0) + 1) * TILE - 1) // HEADS, rows - 1), capacity - 1)
    query = tl.load(queries + head[:, None] * DIM + tl.arange(0, DIM), mask=real[:, None], other=0.0)
    group = tl.program_id(1).to(tl.int64) * capacity * DIM
    peak, total, acc = _empty_state(TILE, DIM)
    for done in range(split * STEP, last + 1, SPLITS * STEP):
        token = done + tl.arange(0, STEP)
        visible = token[None, :] <= position[:, None]
        peak, total, acc = _accumulate(
            query, keys + group, values + group, token, token <= last, visible, peak, total, acc, SCALE, DIM
        )
    _store_split(parts, log_sums, head * SPLITS + split, real, peak, total, acc, DIM)


@triton.jit
def _merge(
    parts: tl.tensor, log_sums: tl.tensor, out: tl.tensor,
    SPLITS: tl.constexpr, SLOTS: tl.constexpr, DIM: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    head, split, dim = tl.program_id(0), tl.arange(0, SLOTS), tl.arange(0, DIM)
    if OVERLAP:
        gdc_wait()
    log_sum = tl.load(log_sums + head * SPLITS + split, mask=split < SPLITS, other=-float("inf"))
    part = tl.load(parts + (head * SPLITS + split[:, None]) * DIM + dim, mask=split[:, None] < SPLITS, other=0.0)
    weight = tl.exp2(log_sum - tl.max(log_sum))
    tl.store(out + head * DIM + dim, tl.sum(part * weight[:, None], 0) / tl.sum(weight))


def sparse_attention(
    queries: Tensor, index_queries: Tensor, cache: LayerCache, start: Tensor, sparsity: Sparsity
) -> Tensor:
    rows, groups, dim = index_queries.shape
    heads = queries.shape[1] // groups
    shape = (groups, heads, max(16, triton.next_power_of_2(heads)), dim, _scale(dim), sparsity.block)
    step = min(sparsity.block, 64)
    if rows > DECODE_ROWS:
        blocks, out = choose_blocks(index_queries, cache, start, sparsity), torch.empty_like(queries)
        _sparse_prefill[rows, groups](
            queries, cache.keys, cache.values, blocks, start, out, cache.capacity,
            *shape, sparsity.top, step, num_stages=stages(queries),
        )  # fmt: skip
        return out
    splits, overlap = _allocate_splits(queries, sparsity.top), overlaps_launches(queries)
    scores = score_blocks(index_queries, cache, start, sparsity)
    _sparse_decode[sparsity.top, rows * groups](
        queries, cache.keys, cache.values, *scores, start, *splits, cache.capacity,
        *shape, step, overlap, **top_constants(scores, sparsity),
        launch_pdl=overlap, num_stages=2,
    )  # fmt: skip
    return _merged(*splits, queries)


def dense_attention(queries: Tensor, cache: LayerCache, start: Tensor) -> Tensor:
    rows, groups, dim = len(queries), len(cache.keys), queries.shape[2]
    heads, step = queries.shape[1] // groups, 128 // queries.itemsize
    count = min(DENSE_SPLITS, triton.cdiv(cache.capacity, step)) if rows <= DECODE_ROWS else 1
    splits = _allocate_splits(queries, count)
    _dense[triton.cdiv(rows * heads, 64), groups, count](
        queries, cache.keys, cache.values, start, *splits, rows, cache.capacity,
        groups, heads, 64, dim, _scale(dim), count, step, num_stages=stages(queries),
    )  # fmt: skip
    return _merged(*splits, queries) if count > 1 else splits[0].view_as(queries).to(queries.dtype)


def _scale(dim: int) -> float:
    return math.log2(math.e) / math.sqrt(dim)


def _allocate_splits(queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each head and split: its output, and the base-2 log of its softmax sum."""
    rows, heads, dim = queries.shape
    parts = queries.new_empty((rows * heads, count, dim), dtype=torch.float32)
    return parts, parts.new_empty(rows * heads, count)


def _merged(parts: Tensor, log_sums: Tensor, queries: Tensor) -> Tensor:
    heads, count, dim = parts.shape
    out, overlap = torch.empty_like(queries), overlaps_launches(queries)
    _merge[(heads,)](
        parts, log_sums, out, count, triton.next_power_of_2(count), dim, overlap,
        launch_pdl=overlap, num_warps=1 if count <= 16 else 4,
    )  # fmt: skip
    return out
