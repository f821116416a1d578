"""SubBlock's router: score every pair of blocks from their cells' means, then keep each query block's best."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import KEY_BLOCK, Kept, count_blocks, log2_scale
from h3.kernels.attention.quantise import row_offsets


def pool(x: Tensor, cells: int) -> Tensor:
    """(heads, cells x blocks, dim): the means of the real rows in each of a 64-row block's `cells`."""
    rows, heads, dim = x.shape
    blocks = count_blocks(rows)
    means = x.new_empty(heads, blocks * cells, dim)
    _pool[heads, blocks](x, means, rows, DIM=dim, CELLS=cells, num_warps=2)
    return means


def score(q: Tensor, k: Tensor, *, query_block: int, query_cells: int, key_cells: int) -> Tensor:
    """fp32 (heads, query blocks, key blocks): log2 of the sum, over pairs of cells, of exp(their logit)."""
    rows, heads, dim = q.shape
    scores = q.new_empty(heads, count_blocks(rows, query_block), count_blocks(rows), dtype=torch.float32)
    group = query_cells * query_block // KEY_BLOCK
    _score[count_blocks(scores.shape[2], 64), count_blocks(scores.shape[1] * group, 64), heads](
        pool(q, query_cells), pool(k, key_cells), scores, rows, log2_scale(dim),
        DIM=dim, QUERY_CELLS=query_cells, KEY_CELLS=key_cells, GROUP=group, num_stages=2,
    )  # fmt: skip
    return scores


def select(scores: Tensor, counts: Tensor, *, query_block: int, width: int) -> Kept:
    """The exact top `counts` of each row of scores; a tie goes to the earlier block.

    A count is either at most `width` or all the blocks.
    """
    indices = scores.new_empty(*counts.shape, width, dtype=torch.int16)
    mask = torch.empty_like(scores, dtype=torch.bool)
    blocks = scores.shape[2]
    room = max(128, triton.next_power_of_2(blocks))
    _select[(counts.numel(),)](scores, counts, indices, mask, blocks, width, ROOM=room, num_warps=max(1, room // 1024))
    return Kept(query_block, counts, indices, mask)


@triton.jit(do_not_specialize=["rows"])
def _pool(x: tl.tensor, means: tl.tensor, rows: tl.tensor, DIM: tl.constexpr, CELLS: tl.constexpr) -> None:
    head, block = tl.program_id(0), tl.program_id(1)
    SIZE: tl.constexpr = 64 // CELLS
    cell = block * CELLS + tl.arange(0, CELLS)
    total = tl.zeros((CELLS, DIM), tl.float32)
    for i in tl.range(SIZE, loop_unroll_factor=8):
        row = cell * SIZE + i
        total += tl.load(x + row_offsets(row, head, tl.num_programs(0), DIM), row[:, None] < rows, 0.0).to(tl.float32)
    real = tl.minimum(tl.maximum(rows - cell * SIZE, 1), SIZE)
    tl.store(means + row_offsets(head * tl.num_programs(1) * CELLS + cell, 0, 1, DIM), total / real[:, None])


@triton.jit(do_not_specialize=["rows"])
def _score(
    q_means: tl.tensor,
    k_means: tl.tensor,
    scores: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    QUERY_CELLS: tl.constexpr,
    KEY_CELLS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """64 key blocks against 64 query cells, GROUP of which make a query block."""
    head, blocks = tl.program_id(2), tl.cdiv(rows, 64)
    block, cell = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    real_query = cell[:, None] * (64 // QUERY_CELLS) < rows
    queries = tl.load(q_means + row_offsets(head * blocks * QUERY_CELLS + cell, 0, 1, DIM), real_query, 0.0)
    top, total = tl.full((64, 64), -1e30, tl.float32), tl.zeros((64, 64), tl.float32)
    for i in range(KEY_CELLS):
        key_cell = block * KEY_CELLS + i
        real = key_cell * (64 // KEY_CELLS) < rows
        keys = tl.load(k_means + row_offsets(head * blocks * KEY_CELLS + key_cell, 0, 1, DIM), real[:, None], 0.0)
        logits = tl.where(real[None, :], tl.dot(queries, tl.trans(keys)) * scale, float("-inf"))
        lesser = tl.exp2(-tl.abs(logits - top))
        total = tl.where(logits > top, total * lesser + 1, total + lesser)
        top = tl.maximum(top, logits)

    top = tl.reshape(tl.where(real_query, top, -1e30), (64 // GROUP, GROUP, 64))
    best = tl.max(top, 1)
    sums = tl.sum(tl.reshape(total, (64 // GROUP, GROUP, 64)) * tl.exp2(top - best[:, None, :]), 1)
    query_blocks = tl.cdiv(rows, 64 * GROUP // QUERY_CELLS)
    query_block = tl.program_id(1) * (64 // GROUP) + tl.arange(0, 64 // GROUP)[:, None]
    at = (head * query_blocks + query_block).to(tl.int64) * blocks + block[None, :]
    tl.store(
        scores + at, best + tl.log2(tl.maximum(sums, 1.0)), (query_block < query_blocks) & (block[None, :] < blocks)
    )


@triton.jit(do_not_specialize=["blocks", "width"])
def _select(
    scores: tl.tensor,
    counts: tl.tensor,
    indices: tl.tensor,
    mask: tl.tensor,
    blocks: tl.tensor,
    width: tl.tensor,
    ROOM: tl.constexpr,
) -> None:
    entry, block = tl.program_id(0).to(tl.int64), tl.arange(0, ROOM)
    count = tl.load(counts + entry)
    bits = tl.load(scores + entry * blocks + block, block < blocks).to(tl.int32, bitcast=True)
    # Unsigned integers that sort like the floats.
    ranks = tl.where(block < blocks, bits ^ (bits >> 31 | -(2**31)), 0).to(tl.uint32, bitcast=True)
    # Build, from its highest bit, the largest bar that `count` of them reach. Without ties this ends early.
    bar, bit, reach = tl.zeros((), tl.uint32), tl.full((), 2**31, tl.uint32), blocks
    while (bit > 0) & (reach > count):
        trial = tl.sum((ranks >= (bar | bit)).to(tl.int32))
        bar = tl.where(trial >= count, bar | bit, bar)
        reach = tl.where(trial >= count, trial, reach)
        bit >>= 1
    keep = (ranks >= bar) & (block < blocks)
    if reach > count:
        tied = (ranks == bar).to(tl.int32)
        keep &= tied * tl.cumsum(tied) <= count - tl.sum((ranks > bar).to(tl.int32))
    tl.store(mask + entry * blocks + block, keep, block < blocks)
    tl.store(indices + entry * width + tl.cumsum(keep.to(tl.int32)) - 1, block, keep & (count < blocks))
