"""The torch versions of the Triton kernels: the CPU path, and the reference that the kernels are tested against."""

import torch
import torch.nn.functional as F
from torch import Tensor

from h3.kernels.msa.kv_cache import LayerCache, Sparsity

_SLICE = 64  # rows attended at once, which bounds the gathered keys and the logits


def norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    """RMS norm over the last axis, in fp32."""
    return (F.rms_norm(x.float(), x.shape[-1:], eps=eps) * gain).to(x.dtype)


def store(
    projected: Tensor, gains: Tensor | None, cos: Tensor, sin: Tensor, cache: LayerCache, start: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Norm and rotate the heads, cache the keys and values, and return the queries and the index queries.

    `projected` is (rows, heads, dim) with heads in the order queries, index queries, keys, index key, values.
    `gains` has a row for each head before the values. `cos` and `sin` are (rows, rotated channels / 2).
    """
    groups, indexed = len(cache.keys), min(cache.index_heads, 1)
    x, values = projected[:, :-groups].float(), projected[:, -groups:]
    if gains is not None:
        x = norm(x, gains, eps)
    cos, sin, half = cos[:, None], sin[:, None], cos.shape[1]
    low, high, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    x = torch.cat([low * cos - high * sin, high * cos + low * sin, rest], -1).to(projected.dtype)
    sizes = [cache.index_heads, groups, indexed]
    queries, index_queries, keys, index_key = x.split([x.shape[1] - sum(sizes), *sizes], 1)

    first = int(start)
    kept = max(0, min(len(x), cache.capacity - first))
    cache.keys[:, first : first + kept] = keys[:kept].transpose(0, 1)
    cache.values[:, first : first + kept] = values[:kept].transpose(0, 1)
    if indexed:
        cache.index_keys[first : first + kept] = index_key[:kept, 0]
    return queries.contiguous(), index_queries.contiguous()


def choose_blocks(index_queries: Tensor, cache: LayerCache, start: Tensor, sparsity: Sparsity) -> Tensor:
    """The blocks (rows, groups, top) that each row attends to, in no fixed order, with -1 in unused slots."""
    positions = _positions(len(index_queries), cache, start)[:, None, None]
    count = int(positions[-1]) // sparsity.block + 1
    index_keys = cache.index_keys[: count * sparsity.block]
    scores = index_queries.float() @ index_keys.float().T
    scores.masked_fill_(torch.arange(len(index_keys), device=start.device) > positions, -torch.inf)
    scores = scores.unflatten(-1, (count, sparsity.block)).amax(-1)
    age = positions // sparsity.block - torch.arange(count, device=start.device)
    scores.masked_fill_((age >= 0) & (age < sparsity.local), torch.inf)
    scores = F.pad(scores, (0, sparsity.top), value=-torch.inf)
    best, blocks = scores.sort(descending=True, stable=True)
    return blocks.masked_fill(best == -torch.inf, -1)[..., : sparsity.top]


def sparse_attention(
    queries: Tensor, index_queries: Tensor, cache: LayerCache, start: Tensor, sparsity: Sparsity
) -> Tensor:
    """Causal attention of `queries` (rows, heads, dim) over each row's own choice of blocks."""
    group = torch.arange(len(cache.keys), device=start.device)[:, None]
    parts = []
    for first in range(0, len(queries), _SLICE):
        rows = slice(first, first + _SLICE)
        blocks = choose_blocks(index_queries[rows], cache, start + first, sparsity)
        tokens = (blocks[..., None] * sparsity.block + torch.arange(sparsity.block, device=start.device)).flatten(2)
        visible = (tokens >= 0) & (tokens <= _positions(len(blocks), cache, start + first)[:, None, None])
        tokens = tokens * visible
        grouped = queries[rows].unflatten(1, (len(group), -1)).float()
        keys, values = cache.keys[group, tokens].float(), cache.values[group, tokens].float()
        parts.append(F.scaled_dot_product_attention(grouped, keys, values, visible[:, :, None]).flatten(1, 2))
    return torch.cat(parts).to(queries.dtype)


def dense_attention(queries: Tensor, cache: LayerCache, start: Tensor) -> Tensor:
    """Causal attention of `queries` (rows, heads, dim) over the whole cache."""
    parts = []
    for rows, positions in zip(
        queries.split(_SLICE), _positions(len(queries), cache, start).split(_SLICE), strict=True
    ):
        length = int(positions[-1]) + 1
        visible = torch.arange(length, device=start.device) <= positions[:, None]
        keys, values = cache.keys[None, :, :length].float(), cache.values[None, :, :length].float()
        out = F.scaled_dot_product_attention(rows.transpose(0, 1)[None].float(), keys, values, visible, enable_gqa=True)
        parts.append(out[0].transpose(0, 1))
    return torch.cat(parts).to(queries.dtype)


def swiglu(gate_up: Tensor, alpha: float, limit: float) -> Tensor:
    """M3's clamped activation, on rows that hold the gate and then the up projection."""
    gate, up = gate_up.float().chunk(2, -1)
    gate = gate.clamp(max=limit)
    return ((up.clamp(-limit, limit) + 1) * gate * torch.sigmoid(alpha * gate)).to(gate_up.dtype)


def route(logits: Tensor, bias: Tensor, count: int, total: float) -> tuple[Tensor, Tensor]:
    """Each row's `count` experts, and their weights, which sum to `total`. The bias sways only the choice."""
    scores = logits.sigmoid()
    chosen = (scores + bias).topk(count).indices
    weights = scores.gather(1, chosen)
    return chosen, weights / weights.sum(1, keepdim=True) * total


def add_experts(
    base: Tensor, x: Tensor, chosen: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, alpha: float, limit: float
) -> Tensor:
    """`base` plus the weighted outputs of each row's chosen experts."""
    out = base.to(torch.float32, copy=True)
    for expert in chosen.unique().tolist():
        rows, slots = torch.where(chosen == expert)
        result = F.linear(swiglu(F.linear(x[rows], gate_up[expert]), alpha, limit), down[expert])
        out.index_add_(0, rows, result * weights[rows, slots, None])
    return out.to(base.dtype)


def _positions(rows: int, cache: LayerCache, start: Tensor) -> Tensor:
    return (start + torch.arange(rows, device=start.device)).clamp(max=cache.capacity - 1)
