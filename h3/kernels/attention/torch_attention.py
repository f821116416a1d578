"""The attention kernels in plain torch, for any device, type and head size."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from h3.kernels.attention.blocks import KEY_BLOCK, Kept, count_blocks

_FP8_MAX = 448.0


def attend(q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, *, bits: int = 16) -> Tensor:
    """An `AttendKernel`. It computes in fp32, and with 8 bits rounds what the kernels round."""
    rows, heads, dim = q.shape
    out, size = torch.empty_like(q), kept.query_block if kept else 128
    if kept:
        kept.wait()
    for head in range(heads):  # one by one, or the order of a sum would depend on how many there are
        queries, keys, values = (x[:, head].float().contiguous() for x in (q, k, v))
        value_mean = torch.zeros_like(values[0])
        if bits == 8:
            value_mean = values.mean(0)
            queries, keys = _as_int8(queries, dims=(1,)), _keys_as_int8(keys - keys.mean(0))
            values = _as_fp8(values - value_mean, (values.abs().amax(0) + value_mean.abs()).clamp(min=1e-12))
            value_mean -= values.mean(0)
        for block, start in enumerate(range(0, rows, size)):
            logits = queries[start : start + size] @ keys.T / math.sqrt(dim)
            if kept:
                logits.masked_fill_(~kept.mask[head, block].repeat_interleave(KEY_BLOCK)[:rows], -math.inf)
            weights = logits.softmax(1)
            if bits == 8:
                weights = _as_fp8(weights, weights.amax(1, keepdim=True))
            out[start : start + size, head] = weights @ values + value_mean
    return out


def pool(x: Tensor, cells: int) -> Tensor:
    """See `router.pool`."""
    sums = pad(x.float().permute(1, 2, 0), (0, -len(x) % KEY_BLOCK)).contiguous().unflatten(2, (-1, KEY_BLOCK // cells))
    return (sums.sum(3) / _real_rows(x, cells).clamp(min=1)).mT.to(x.dtype)


def score(q: Tensor, k: Tensor, *, query_block: int, query_cells: int, key_cells: int) -> Tensor:
    """See `router.score`."""
    group = query_cells * query_block // KEY_BLOCK
    empty = (_real_rows(q, query_cells) == 0)[:, None] | (_real_rows(k, key_cells) == 0)
    scores = []
    for queries, keys in zip(pool(q, query_cells).float(), pool(k, key_cells).float(), strict=True):
        logits = (queries @ keys.T / math.sqrt(q.shape[2])).masked_fill_(empty, -math.inf)
        logits = pad(logits, (0, 0, 0, -len(logits) % group), value=-math.inf)
        scores.append(logits.unflatten(1, (-1, key_cells)).unflatten(0, (-1, group)).logsumexp((1, 3)))
    return torch.stack(scores) / math.log(2)


def select(scores: Tensor, counts: Tensor, *, query_block: int, width: int) -> Kept:
    """See `router.select`."""
    mask = scores.argsort(descending=True, stable=True).argsort() < counts[..., None]
    indices = mask.argsort(descending=True, stable=True)[..., :width].to(torch.int16).contiguous()
    return Kept(query_block, counts, indices, mask)


def _real_rows(x: Tensor, cells: int) -> Tensor:
    """How many of x's rows each cell holds."""
    size = KEY_BLOCK // cells
    return (len(x) - size * torch.arange(count_blocks(len(x)) * cells, device=x.device)).clamp(0, size)


def _as_int8(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    step = x.abs().amax(dims, keepdim=True).clamp(min=1e-12) / 127
    return (x / step).round() * step


def _keys_as_int8(keys: Tensor) -> Tensor:
    groups = pad(keys, (0, 0, 0, -len(keys) % KEY_BLOCK)).unflatten(0, (-1, 4, 4, 4))
    return _as_int8(groups, dims=(1, 3, 4)).flatten(0, 3)[: len(keys)]


def _as_fp8(x: Tensor, top: Tensor) -> Tensor:
    return (x * (_FP8_MAX / top)).to(torch.float8_e4m3fn).float() * (top / _FP8_MAX)
