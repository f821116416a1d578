"""The 8-bit products that torch has. A CPU imitates those in FP8."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from h3.kernels.block import ScaledRows

_ROWS_AT_ONCE = 512  # of an INT8 product, whose sums take twice the memory of its result
_FEWEST_ROWS = 32  # torch's INT8 product refuses a matrix of very few rows


def row_wise_fp8(x: ScaledRows, weight: ScaledRows, dtype: torch.dtype) -> Tensor:
    values, scales = weight.values.T, weight.scales.T
    if not values.is_cuda:
        return (x.values.float() @ values.float() * x.scales * scales).to(dtype)
    return torch._scaled_mm(x.values, values, x.scales, scales, out_dtype=dtype, use_fast_accum=True)


def per_tensor_fp8(
    x: ScaledRows, weight: ScaledRows, dtype: torch.dtype, *, apply_scales: Callable[[Tensor, Tensor, Tensor], None]
) -> Tensor:
    """With scales of 1, and the true ones afterwards. The row-wise product is slow on Ada, and absent on Windows."""
    if x.values.is_cuda:
        one = x.scales.new_ones(())
        out = torch._scaled_mm(x.values, weight.values.T, one, one, out_dtype=dtype, use_fast_accum=True)
    else:
        out = (x.values.float() @ weight.values.T.float()).to(dtype)
    apply_scales(out, x.scales, weight.scales)
    return out


def apply_scales(out: Tensor, row_scales: Tensor, column_scales: Tensor) -> None:
    """In place. The scales are float32, (rows, 1) and (columns, 1)."""
    out.mul_(row_scales).mul_(column_scales.T)


def int8(x: ScaledRows, weight: ScaledRows, dtype: torch.dtype) -> Tensor:
    out = x.values.new_empty(len(x.values), len(weight.values), dtype=dtype)
    for target, values, scales in zip(*(part.split(_ROWS_AT_ONCE) for part in (out, *x)), strict=True):
        sums = torch._int_mm(pad(values, (0, 0, 0, _FEWEST_ROWS - len(values) % _FEWEST_ROWS)), weight.values.T)
        target.copy_((sums[: len(values)] * scales).mul_(weight.scales.T))
    return out
