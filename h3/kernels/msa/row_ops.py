"""Row-wise steps around attention, one launch each. In torch each takes up to twenty, which slows a decode step."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.msa.kv_cache import LayerCache


@triton.jit
def _norm(
    source: tl.tensor, gain: tl.tensor, out: tl.tensor, eps: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr
) -> None:
    channel = tl.arange(0, TILE)
    at, real = tl.program_id(0) * WIDTH + channel, channel < WIDTH
    x = tl.load(source + at, mask=real, other=0.0).to(tl.float32)
    scale = tl.load(gain + channel, mask=real, other=0.0).to(tl.float32)
    tl.store(out + at, x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * scale, mask=real)


@triton.jit
def _store(
    projected: tl.tensor, gains: tl.tensor, cosines: tl.tensor, sines: tl.tensor, start: tl.tensor, queries: tl.tensor,
    index_queries: tl.tensor, keys: tl.tensor, index_keys: tl.tensor, values: tl.tensor, capacity: tl.tensor,
    eps: tl.tensor,
    HEADS: tl.constexpr, INDEX_HEADS: tl.constexpr, GROUPS: tl.constexpr, DIM: tl.constexpr, HALF: tl.constexpr,
) -> None:  # fmt: skip
    KEYS: tl.constexpr = HEADS + INDEX_HEADS
    VALUES: tl.constexpr = KEYS + GROUPS + (1 if INDEX_HEADS else 0)
    row, head, dim = tl.program_id(0), tl.program_id(1), tl.arange(0, DIM)
    position = tl.load(start).to(tl.int64) + row
    source = projected + (row * (VALUES + GROUPS) + head) * DIM
    x = tl.load(source + dim).to(tl.float32)
    if head < VALUES:
        rotated = dim < 2 * HALF
        partner = (dim + HALF) % (2 * HALF)
        other = tl.load(source + partner).to(tl.float32)
        if gains is not None:
            scale = tl.rsqrt(tl.sum(x * x) / DIM + eps)
            x = x * scale * tl.load(gains + head * DIM + dim)
            other = other * scale * tl.load(gains + head * DIM + partner)
        cos = tl.load(cosines + row * HALF + dim % HALF, mask=rotated, other=1.0)
        sin = tl.load(sines + row * HALF + dim % HALF, mask=rotated, other=0.0)
        x = x * cos + tl.where(dim < HALF, -other, other) * sin

    if head < HEADS:
        tl.store(queries + (row * HEADS + head) * DIM + dim, x)
    elif head < KEYS:
        tl.store(index_queries + (row * INDEX_HEADS + head - HEADS) * DIM + dim, x)
    elif position < capacity:
        if head < KEYS + GROUPS:
            tl.store(keys + ((head - KEYS).to(tl.int64) * capacity + position) * DIM + dim, x)
        elif head < VALUES:
            tl.store(index_keys + position * DIM + dim, x)
        else:
            tl.store(values + ((head - VALUES).to(tl.int64) * capacity + position) * DIM + dim, x)


def norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    out = torch.empty_like(x)
    _norm[(len(x),)](x, gain, out, eps, x.shape[1], triton.next_power_of_2(x.shape[1]), num_warps=8)
    return out


def store(
    projected: Tensor, gains: Tensor | None, cos: Tensor, sin: Tensor, cache: LayerCache, start: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    rows, total, dim = projected.shape
    groups, index_heads = len(cache.keys), cache.index_heads
    heads = total - 2 * groups - index_heads - min(index_heads, 1)
    queries, index_queries = projected.new_empty(rows, heads, dim), projected.new_empty(rows, index_heads, dim)
    _store[rows, total](
        projected, gains, cos, sin, start, queries, index_queries, cache.keys, cache.index_keys, cache.values,
        cache.capacity, eps, heads, index_heads, groups, dim, cos.shape[1], num_warps=1,
    )  # fmt: skip
    return queries, index_queries
