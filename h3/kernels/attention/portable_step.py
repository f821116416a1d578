"""One step of the portable kernel: a tile of queries against a few keys, which lie within one block.

Scores are held as (queries, keys / 8, 4, 2), which is how the tensor cores leave them: the four threads that share a
query row each have one index of the third axis. Sums over the other two then need no exchange between threads, and
each thread needs only one of an 8-bit block's four scales.

`source` is (k, v, k_scales, block_step, scale_step, heads, rows), with the pointers moved to one head. The two steps
are those between blocks of 8-bit operands and of their scales.
"""

import triton
import triton.language as tl

from h3.kernels.attention.quantise import key_at


@triton.jit
def _load_rows(
    x: tl.tensor, start: tl.tensor, key: tl.tensor, source: tl.tuple, DIM: tl.constexpr, MASKED: tl.constexpr
) -> tl.tensor:
    """Rows `start + key` of a 16-bit K or V."""
    heads, rows = source[5], source[6]
    at = x + start.to(tl.int64) * heads * DIM + (key[:, None] * (heads * DIM) + tl.arange(0, DIM)[None, :])
    return tl.load(at, start + key[:, None] < rows, 0.0) if MASKED else tl.load(at)


@triton.jit
def score_keys(
    queries: tl.tensor, scale: tl.tensor, source: tl.tuple, start: tl.tensor, KEYS: tl.constexpr, MASKED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The scores of the keys from row `start` on, and the factors (queries, 4) that make them logits in base 2."""
    k, k_scales, rows = source[0], source[2], source[6]
    TILE: tl.constexpr = queries.shape[0]
    DIM: tl.constexpr = queries.shape[1]
    key = tl.arange(0, KEYS)
    if k.dtype.element_ty == tl.int8:
        block = (start // 64).to(tl.int64)
        keys = tl.load(k + (block * source[3] + start % 64 * DIM) + (key[:, None] * DIM + tl.arange(0, DIM)[None, :]))
        scores = tl.dot(queries, keys.T, out_dtype=tl.int32).to(tl.float32)
        factors = scale[:, None] * tl.load(k_scales + block * source[4] + tl.arange(0, 4)[None, :])
        key = key_at(key)
    else:
        scores = tl.dot(queries, _load_rows(k, start, key, source, DIM, MASKED).T)
        factors = tl.zeros((TILE, 4), tl.float32) + scale
    if MASKED:
        scores = tl.where(start + key[None, :] < rows, scores, float("-inf"))
    return scores.reshape(TILE, KEYS // 8, 4, 2), factors


@triton.jit
def highest_logit(scores: tl.tensor, factors: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(tl.max(scores, 3), 1) * factors, 1)


@triton.jit
def add_keys(
    queries: tl.tensor,
    scale: tl.tensor,
    source: tl.tuple,
    start: tl.tensor,
    shift: tl.tensor,
    total: tl.tensor,
    result: tl.tensor,
    KEYS: tl.constexpr,
    MASKED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add the weights, 2^(logit - shift), to `total` (queries, 4), and the weighted values to `result`.

    FP8 weights have little range, so there `shift` follows the highest logit so far. Otherwise it stays as given.
    """
    v = source[1]
    TILE: tl.constexpr = queries.shape[0]
    DIM: tl.constexpr = queries.shape[1]
    scores, factors = score_keys(queries, scale, source, start, KEYS, MASKED)
    if v.dtype.element_ty.is_fp8():
        raised = tl.maximum(shift, highest_logit(scores, factors) - 8.807355)  # 2^8.807355 is FP8's largest, 448
        shift, decay = raised, tl.exp2(shift - raised)[:, None]
        total *= decay
    weights = tl.exp2(scores * factors[:, None, :, None] - shift[:, None, None, None])
    total += tl.sum(tl.sum(weights, 3), 1)
    key = tl.arange(0, KEYS)
    if v.dtype.element_ty.is_fp8():
        # This undoes `key_at`, and moves nothing between threads.
        weights = weights.reshape(TILE, 4, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(TILE, 64).to(tl.float8e4nv)
        values = tl.load(v + (start // 64).to(tl.int64) * source[3] + (tl.arange(0, DIM)[:, None] * 64 + key[None, :]))
        # Summed outside the FP8 tensor cores, whose own running sum has only 13 bits.
        result = tl.fma(result, decay, tl.dot(weights, values.T))
    else:
        values = _load_rows(v, start, key_at(key) if queries.dtype == tl.int8 else key, source, DIM, MASKED)
        result = tl.dot(weights.reshape(TILE, KEYS).to(values.dtype), values, result)
    return shift, total, result
