"""Attention inside the video decoder's tiles, on Hopper.

The decoder RMS-normalises Q and K and has no gain for them, so at a head size of 64 every logit lies within -8 and 8.
Its exponential is then a normal float16, and softmax needs no running maximum and no rescaling.
"""

import math

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

HEAD_DIM = 64
_LAUNCH = {"QUERIES": 128, "KEYS": 64, "num_warps": 4, "num_stages": 3}


@triton.jit
def _attend(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    rows: tl.int32,
    scale: tl.float32,
    DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    first, column, tile = tl.program_id(0) * QUERIES, tl.program_id(1) * DIM, tl.program_id(2)
    queries = q.load([tile, first, column]).reshape(QUERIES, DIM)
    result = tl.zeros((QUERIES, DIM), tl.float32)
    total = tl.zeros((QUERIES,), tl.float32)
    for start in range(0, rows, KEYS):
        weights = tl.exp2(tl.dot(queries, k.load([tile, start, column]).reshape(KEYS, DIM).T) * scale)
        total += tl.sum(weights, 1)
        result = tl.dot(weights.to(queries.dtype), v.load([tile, start, column]).reshape(KEYS, DIM), result)
    # Rows past the end load as zeros: each has added nothing to the result, and exactly 1 to the total.
    total -= tl.cdiv(rows, KEYS) * KEYS - rows
    out.store([tile, first, column], (result / total[:, None]).to(queries.dtype).reshape(1, QUERIES, DIM))


def tile_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """float16 (tiles, rows, heads, 64) each, with any strides before the heads. Q and K have an RMS of at most 1."""
    tiles, rows, heads, _ = q.shape
    out = q.new_empty(q.shape)
    blocks = zip((q, k, v, out), ("QUERIES", "KEYS", "KEYS", "QUERIES"), strict=True)
    operands = [TensorDescriptor.from_tensor(x.flatten(2), [1, _LAUNCH[size], HEAD_DIM]) for x, size in blocks]
    grid = triton.cdiv(rows, _LAUNCH["QUERIES"]), heads, tiles
    _attend[grid](*operands, rows, math.log2(math.e) / math.sqrt(HEAD_DIM), HEAD_DIM, **_LAUNCH)
    return out
