"""Score the cache's blocks of keys for each query, and find the exact top k.

The blocks are dealt out to parallel programs, called lanes: lane l scores blocks l, l + lanes, ... and records the best
of them, its champion. The k best blocks can only lie in the lanes of the k best champions, so top-k ranks the champions
and then reads just those lanes. That is cheap enough for every attention program to repeat, which saves a launch.

A column is one index head of one row. All the columns of a decode step share one pass over the index keys.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents
from triton.tools.tensor_descriptor import TensorDescriptor

from h3.kernels.msa.kv_cache import DECODE_ROWS, LayerCache, Sparsity

LANES = 128
_LOWEST = tl.constexpr(-(2**63) + 1)


class Scores(NamedTuple):
    blocks: Tensor  # fp32 (columns, lanes, depth), written up to the last row's block
    champions: Tensor  # int64 (columns, lanes), as `_pack` makes them


def overlaps_launches(x: Tensor) -> bool:
    """Whether a kernel may start while the one before it runs, and wait for it on the chip (Hopper and later)."""
    return not x.is_cpu and torch.cuda.get_device_properties(x.device).major >= 9


def stages(x: Tensor) -> int:
    """The depth of a loop's pipeline that fits the 99 KiB of shared memory on the smallest cards."""
    return 3 if x.itemsize == 2 else 2


@triton.jit
def _pack(score: tl.tensor, block: tl.tensor) -> tl.tensor:
    """A key that orders by score, then by the earlier block, so that no two are equal."""
    bits = score.to(tl.int32, bitcast=True)
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) << 32) | tl.cast(0x7FFFFFFF - block, tl.int64)


@triton.jit
def _block_of(key: tl.tensor) -> tl.tensor:
    return 0x7FFFFFFF - key.to(tl.int32)


@triton.jit(do_not_specialize=["columns"])
def _score(
    queries: tl.tensor, index_keys: tl.tensor, start: tl.tensor, scores: tl.tensor, champions: tl.tensor,
    columns: tl.tensor, capacity: tl.tensor,
    GROUPS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, LOCAL: tl.constexpr, LANES: tl.constexpr,
    DEPTH: tl.constexpr, TILE: tl.constexpr, HOPPER: tl.constexpr,
) -> None:  # fmt: skip
    """One lane for TILE columns. With HOPPER, `index_keys` is a TMA descriptor, and attention may start early."""
    if HOPPER:
        gdc_launch_dependents()
    lane = tl.program_id(0)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    real = column < columns
    dim, token = tl.arange(0, DIM), tl.arange(0, BLOCK)
    first = tl.load(start).to(tl.int32)
    query = tl.load(queries + column[None, :] * DIM + dim[:, None], mask=real[None, :], other=0.0)
    position = tl.minimum(first + column // GROUPS, capacity - 1)
    last = tl.minimum(first + (tl.minimum((tl.program_id(1) + 1) * TILE, columns) - 1) // GROUPS, capacity - 1)

    champion = _pack(tl.full((TILE,), -float("inf"), tl.float32), lane)
    for block in range(lane, last // BLOCK + 1, LANES):
        if HOPPER:
            keys = index_keys.load([block * BLOCK, 0])
        else:
            keys = tl.load(index_keys + block * BLOCK * DIM + token[:, None] * DIM + dim, eviction_policy="evict_first")
        # Only a row's own block holds keys after it, and that block is forced in, so no key needs a mask.
        score = tl.max(tl.dot(keys, query, input_precision="ieee"), 0)
        age = position // BLOCK - block
        score = tl.where(age < 0, -float("inf"), tl.where(age < LOCAL, float("inf"), score))
        tl.store(scores + (column * LANES + lane) * DEPTH + block // LANES, score, mask=real)
        champion = tl.maximum(champion, _pack(score, block))
    tl.store(champions + column * LANES + lane, champion, mask=real)


@triton.jit
def top_blocks(
    scores: tl.tensor, champions: tl.tensor, column: tl.tensor, own: tl.tensor,
    TOP: tl.constexpr, SLOTS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The best TOP blocks up to block `own`, as a vector of SLOTS with -1 in the unused ones."""
    slot = tl.arange(0, SLOTS)
    chosen = tl.topk(tl.load(champions + column * LANES + tl.arange(0, LANES)), SLOTS)
    if DEPTH > 1:
        lane, depth = _block_of(chosen)[:, None] % LANES, tl.arange(0, DEPTH)[None, :]
        block = depth * LANES + lane
        score = tl.load(scores + (column * LANES + lane) * DEPTH + depth, mask=block <= own, other=-float("inf"))
        others = _pack(score, block)
        others = tl.where(others < chosen[:, None], others, _LOWEST)
        # A lane's runner-up may beat another lane's champion: about once a call, when the scores are independent.
        challenger = tl.max(others)
        weakest = tl.min(tl.where(slot < TOP, chosen, -_LOWEST))
        while challenger > weakest:
            chosen = tl.where(chosen == weakest, challenger, chosen)
            challenger = tl.max(tl.where(others < challenger, others, _LOWEST))
            weakest = tl.min(tl.where(slot < TOP, chosen, -_LOWEST))
    blocks = _block_of(chosen)
    return tl.where((slot < TOP) & (blocks <= own), blocks, -1)


@triton.jit
def _choose(
    scores: tl.tensor, champions: tl.tensor, start: tl.tensor, out: tl.tensor, capacity: tl.tensor,
    GROUPS: tl.constexpr, BLOCK: tl.constexpr, TOP: tl.constexpr, SLOTS: tl.constexpr, LANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    column, slot = tl.program_id(0), tl.arange(0, SLOTS)
    own = tl.minimum(tl.load(start).to(tl.int32) + column // GROUPS, capacity - 1) // BLOCK
    blocks = top_blocks(scores, champions, column, own, TOP, SLOTS, LANES, DEPTH)
    tl.store(out + column * TOP + slot, blocks, mask=slot < TOP)


def score_blocks(index_queries: Tensor, cache: LayerCache, start: Tensor, sparsity: Sparsity) -> Scores:
    rows, groups, dim = index_queries.shape
    columns, blocks = rows * groups, cache.capacity // sparsity.block
    lanes = triton.next_power_of_2(max(min(LANES, blocks), sparsity.top))
    depth = triton.next_power_of_2(triton.cdiv(blocks, lanes))
    scores = Scores(
        start.new_empty((columns, lanes, depth), dtype=torch.float32),
        start.new_empty((columns, lanes), dtype=torch.int64),
    )
    tile = max(16, triton.next_power_of_2(columns)) if rows <= DECODE_ROWS else 64
    hopper = rows <= DECODE_ROWS and overlaps_launches(start)
    keys = TensorDescriptor.from_tensor(cache.index_keys, [sparsity.block, dim]) if hopper else cache.index_keys
    _score[lanes, triton.cdiv(columns, tile)](
        index_queries, keys, start, *scores, columns, cache.capacity,
        groups, dim, sparsity.block, sparsity.local, lanes, depth, tile, hopper,
        num_stages=stages(index_queries) if rows <= DECODE_ROWS else 2,
    )  # fmt: skip
    return scores


def top_constants(scores: Scores, sparsity: Sparsity) -> dict[str, Any]:
    """The compile-time arguments of `top_blocks`."""
    _, lanes, depth = scores.blocks.shape
    return {"TOP": sparsity.top, "SLOTS": triton.next_power_of_2(sparsity.top), "LANES": lanes, "DEPTH": depth}


def choose_blocks(index_queries: Tensor, cache: LayerCache, start: Tensor, sparsity: Sparsity) -> Tensor:
    rows, groups, _ = index_queries.shape
    scores = score_blocks(index_queries, cache, start, sparsity)
    out = start.new_empty((rows, groups, sparsity.top), dtype=torch.int32)
    _choose[(rows * groups,)](
        *scores, start, out, cache.capacity, groups, sparsity.block, **top_constants(scores, sparsity)
    )
    return out
