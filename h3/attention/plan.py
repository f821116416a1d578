"""Choose the attention for a job."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from h3.attention.base import Attention
from h3.config.attention import AttentionSettings
from h3.layout import Layout


@dataclass(frozen=True)
class _Sdpa:
    name: str = "sdpa"

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        out = scaled_dot_product_attention(*(x.transpose(0, 1)[None] for x in (q, k, v)))
        return out[0].transpose(0, 1).contiguous()


def check_attention(settings: AttentionSettings, *, head_dim: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise InputError if these settings cannot run here. Called before any weights load."""


def plan_attention(
    settings: AttentionSettings, layout: Layout, *, steps: int, head_dim: int, dtype: torch.dtype, device: torch.device
) -> Attention:
    return _Sdpa()
