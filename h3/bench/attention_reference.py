"""Attention written as its definition, in fp32, for the benchmark and the tests to check against."""

import math

import torch
from torch import Tensor

from h3.kernels.attention.blocks import KEY_BLOCK, Kept


def masked_attention(q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, rows: Tensor | None = None) -> Tensor:
    """fp32 (len(rows), heads, dim): the result for some query rows, or all."""
    every = torch.arange(len(q), device=q.device)
    rows = every if rows is None else rows
    heads = []
    for head in range(q.shape[1]):
        logits = q[rows, head].float() @ k[:, head].float().T / math.sqrt(q.shape[2])
        if kept:
            logits.masked_fill_(~kept.mask[head, rows // kept.query_block][:, every // KEY_BLOCK], -math.inf)
        heads.append(logits.softmax(1) @ v[:, head].float())
    return torch.stack(heads, 1)
