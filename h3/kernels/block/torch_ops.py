"""The block operations in plain torch: their definition, and what runs on a CPU. All compute in float32."""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from h3.kernels.block.operands import (
    FP8,
    FP8_MAX,
    INT8_MAX,
    MIN_PEAK,
    Modulation,
    Residual,
    Rope,
    Rows,
    ScaledRows,
    rotation_group,
)


def quantise(x: Tensor, dtype: torch.dtype = FP8) -> Rows:
    """`x` as `dtype`. In 8 bits it has one scale a row, which puts the row's largest value at the top of the range."""
    if dtype.itemsize > 1:
        return x.to(dtype)
    x, top = (x, FP8_MAX) if dtype == FP8 else (rotate(x), INT8_MAX)
    scales = x.abs().amax(dim=1, keepdim=True).float().clamp_min(MIN_PEAK) / top
    values = (x / scales).clamp_(-top, top)
    return ScaledRows((values if dtype == FP8 else values.round_()).to(dtype), scales)


def rotate(x: Tensor) -> Tensor:
    """ConvRot's rotation, which is its own inverse: a Kronecker power of one for 4 columns. Gives float32."""
    turned, apart = x.float(), 1
    while apart < rotation_group(x.shape[1]):
        fours = turned.unflatten(1, (-1, 4, apart))
        turned, apart = (fours.sum(2, keepdim=True) / 2 - fours.flip(2)).flatten(1), 4 * apart
    return turned


def add_norm(
    x: Tensor,
    residual: Residual | None,
    gain: Tensor,
    modulation: Modulation | None,
    slots: Tensor | None,
    eps: float,
    dtype: torch.dtype,
) -> Rows:
    """Add the gated residual to `x` (rows, width) in place, and return its modulated RMS norm as `dtype`.

    `slots`, int32 (rows,), picks each row's gate, shift and scale; None means slot 0.
    """
    pick = slice(0, 1) if slots is None else slots
    if residual:
        x.copy_(x.float() + residual.gate[pick].float() * residual.update)
    out = rms_norm(x.float(), x.shape[1:], gain.float(), eps)
    if modulation:
        out = out * (1 + modulation.scale[pick].float()) + modulation.shift[pick]
    return quantise(out, dtype)


def norm_rope(
    qkv: Tensor, gains: Tensor | None, rope: Rope, eps: float, out: Tensor, places: Tensor | None = None
) -> None:
    """RMS-normalise and rotate each head of Q and K.

    `qkv` is (rows, 3, heads, dim) and `gains` (2, dim). `out` is (rows, 3, heads, dim), or (rows, 2, heads, dim) to
    leave V uncopied. Both may have any strides before the last axis. With `places`, contiguous int32 (rows, heads),
    `out` is (slots, 3, dim), and head h of row r goes to slot `places[r, h]`.
    """
    if places is not None:
        norm_rope(qkv, gains, rope, eps, in_order := torch.empty_like(qkv))
        out[places] = in_order.transpose(1, 2)
        return
    x = rms_norm(qkv[:, :2].float(), qkv.shape[-1:], None, eps)
    if gains is not None:
        x = x * gains[:, None]
    first, second, still = x.tensor_split([rope.pairs, 2 * rope.pairs], dim=-1)
    cos, sin = (table.repeat(len(x) // max(len(table), 1), 1)[:, None, None] for table in (rope.cos, rope.sin))
    out[:, :2] = x * cos + torch.cat([second, first, still], dim=-1) * sin
    if out.shape[1] == 3:
        out[:, 2] = qkv[:, 2]


def swiglu(x: Tensor, dtype: torch.dtype) -> Rows:
    """The first half of each row times SiLU of the second."""
    value, gate = x.float().chunk(2, dim=1)
    return quantise(value * silu(gate), dtype)


def take(source: Tensor, places: Tensor, dtype: torch.dtype) -> Rows:
    """(rows, heads * dim) from (slots, dim): head h of row r is slot `places[r, h]`, which is contiguous int32."""
    return quantise(source[places].flatten(1), dtype)
