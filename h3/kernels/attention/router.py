"""Choose the key blocks for sparse attention: score every pair of blocks, then keep each query block's best.

A block of 64 rows is cut into a few equal runs of rows, called cells. A pair is scored from its cells' mean Q and K.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import Kept, count_blocks, log2_scale
from h3.kernels.attention.quantise import row_offsets


def pool(x: Tensor, cells: int) -> Tensor:
    """(heads, cells x blocks, dim): the mean of each cell, leaving out rows past the end of `x`."""
    rows, heads, dim = x.shape
    blocks = count_blocks(rows)
    means = x.new_empty(heads, blocks * cells, dim)
    _pool[heads, blocks](x, means, rows, DIM=dim, CELLS=cells, num_warps=2)
    return means


def score(q: Tensor, k: Tensor, *, query_block: int, query_cells: int, key_cells: int) -> Tensor:
    """fp32 (heads, query blocks, key blocks): log2 of the sum, over pairs of cells, of exp(their logit)."""
    return score_means(pool(q, query_cells), pool(k, key_cells), len(q), query_block=query_block)


def score_means(q_means: Tensor, k_means: Tensor, rows: int, *, query_block: int) -> Tensor:
    """`score`, from what `pool` gives."""
    heads, _, dim = q_means.shape
    query_cells, key_cells = (means.shape[1] // count_blocks(rows) for means in (q_means, k_means))
    scores = q_means.new_empty(heads, count_blocks(rows, query_block), count_blocks(rows), dtype=torch.float32)
    across = min(64, 128 // key_cells)
    _score[count_blocks(scores.shape[2], across), count_blocks(scores.shape[1], 64), heads](
        q_means, k_means, scores, rows, log2_scale(dim),
        DIM=dim, QUERY_BLOCK=query_block, QUERY_CELLS=query_cells, KEY_CELLS=key_cells, ACROSS=across, num_stages=2,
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
    warps = min(16, max(1, room // 512))
    _select[(counts.numel(),)](scores, counts, indices, mask, blocks, width, ROOM=room, num_warps=warps)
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
    QUERY_BLOCK: tl.constexpr,
    QUERY_CELLS: tl.constexpr,
    KEY_CELLS: tl.constexpr,
    ACROSS: tl.constexpr,
) -> None:
    """64 query blocks against ACROSS key blocks, laid out so that all the cells of a pair meet in one thread."""
    GROUP: tl.constexpr = QUERY_CELLS * QUERY_BLOCK // 64
    head, blocks, query_blocks = tl.program_id(2), tl.cdiv(rows, 64), tl.cdiv(rows, QUERY_BLOCK)
    query_block, column = tl.program_id(1) * 64 + tl.arange(0, 64), tl.arange(0, KEY_CELLS * ACROSS)
    key_cell = (tl.program_id(0) * ACROSS + column % ACROSS) * KEY_CELLS + column // ACROSS
    # An empty cell reads its block's first, which leaves the maximum as it is, and is then left out of the sum.
    real_key = key_cell * (64 // KEY_CELLS) < rows
    key_cell = tl.where(real_key, key_cell, (blocks - 1) * KEY_CELLS)
    keys = tl.load(k_means + row_offsets(head * blocks * KEY_CELLS + key_cell, 0, 1, DIM))
    counted = tl.reshape(real_key.to(tl.float32), (1, KEY_CELLS, ACROSS))

    top, total = tl.full((64, ACROSS), float("-inf"), tl.float32), tl.zeros((64, ACROSS), tl.float32)
    for i in range(GROUP):
        cell = query_block * GROUP + i
        real = cell * (64 // QUERY_CELLS) < rows
        cell = tl.where(real, cell, (query_blocks - 1) * GROUP)
        queries = tl.load(q_means + row_offsets(head * blocks * QUERY_CELLS + cell, 0, 1, DIM))
        products = tl.reshape(tl.dot(queries, tl.trans(keys)), (64, KEY_CELLS, ACROSS))
        new_top = tl.maximum(top, tl.max(products, 1) * scale)
        added = tl.sum(tl.exp2(products * scale - new_top[:, None, :]) * counted, 1)
        top, total = new_top, total * tl.exp2(top - new_top) + tl.where(real[:, None], added, 0.0)

    block = tl.program_id(0) * ACROSS + tl.arange(0, ACROSS)[None, :]
    at = (head * query_blocks + query_block[:, None]).to(tl.int64) * blocks + block
    tl.store(
        scores + at, top + tl.log2(tl.maximum(total, 0.5)), (query_block[:, None] < query_blocks) & (block < blocks)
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
    # Bisect for the highest threshold, `bar`, that at least `count` scores reach. It stops once exactly `count` do.
    highest = tl.max(ranks)
    bar, reach = tl.min(tl.where(block < blocks, ranks, highest)), blocks
    while (bar < highest) & (reach > count):
        middle = highest - ((highest - bar) >> 1)
        trial = tl.sum((ranks >= middle).to(tl.int32))
        bar, highest = tl.where(trial >= count, middle, bar), tl.where(trial >= count, highest, middle - 1)
        reach = tl.where(trial >= count, trial, reach)
    keep = (ranks >= bar) & (block < blocks)
    if reach > count:
        tied = (ranks == bar).to(tl.int32)
        keep &= tied * tl.cumsum(tied) <= count - tl.sum((ranks > bar).to(tl.int32))
    tl.store(mask + entry * blocks + block, keep, block < blocks)
    tl.store(indices + entry * width + tl.cumsum(keep.to(tl.int32)) - 1, block, keep & (count < blocks))
