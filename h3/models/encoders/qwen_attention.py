"""Attention with rotary positions, as both halves of Qwen3-VL have it."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Not cuDNN, which builds a plan for each new length. Every prompt has another, and the plan outlasts the work.
_BACK_ENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class RotaryAttention:
    def __init__(self, angles: Tensor, *, causal: bool) -> None:
        """`angles` is float32 (rows, head_dim / 2). Channel n of a head turns with channel n + head_dim / 2."""
        self._cos, self._sin, self._causal = angles.cos()[:, None], angles.sin()[:, None], causal

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """(batch, rows, heads, head_dim) to (batch, rows, heads * head_dim). K and V may have fewer heads than Q."""
        q, k = self._turned(q), self._turned(k)
        if (sharing := q.shape[2] // k.shape[2]) > 1:
            k, v = k.repeat_interleave(sharing, 2), v.repeat_interleave(sharing, 2)
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        with sdpa_kernel(_BACK_ENDS):
            out = scaled_dot_product_attention(q, k, v, is_causal=self._causal)
        return out.transpose(1, 2).flatten(2)

    def _turned(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        halves = (
            (first * self._cos).addcmul_(second, self._sin, value=-1),
            (second * self._cos).addcmul_(first, self._sin),
        )
        return torch.cat([half.to(x.dtype) for half in halves], -1)


def frequencies(count: int, theta: float) -> Tensor:
    return 1 / theta ** (torch.arange(count, dtype=torch.float32) / count)
