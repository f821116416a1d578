"""Quantise to FP8 or INT8, one scale a row: as a kernel of its own, or through `store_row` at the end of another."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.operands import FP8, FP8_MAX, INT8_MAX, MIN_PEAK, Rows, empty_rows

_FP8_MAX = tl.constexpr(FP8_MAX)
_INT8_MAX = tl.constexpr(INT8_MAX)
_MIN_PEAK = tl.constexpr(MIN_PEAK)
_ROUNDER = tl.constexpr(1.5 * 2**23)  # added to a small float32, it leaves the nearest integer in the low bits
# Triton's interpreter has no bfloat16 product.
_MIXED_AS = tl.constexpr(tl.float32 if triton.knobs.runtime.interpret else tl.bfloat16)


def row_launch(width: int, dtype: torch.dtype | None = None) -> dict[str, int]:
    """Launch options for a program that holds a whole row in registers, and writes it as `dtype`."""
    block = triton.next_power_of_2(width)
    return {"BLOCK": block, "num_warps": min(max(block // (2048 if dtype == torch.int8 else 1024), 4), 16)}


@triton.jit
def _mix_fours(values: tl.tensor, APART: tl.constexpr) -> tl.tensor:
    """Twice ConvRot's 4 x 4 rotation, of each four values that lie `APART` columns from one another."""
    x = tl.reshape(values, (values.shape[0] // (4 * APART), 2, 2, APART))
    sums = tl.sum(x, axis=1, keep_dims=True)
    differences = 2 * x - sums
    return tl.reshape(sums + (tl.sum(differences, axis=2, keep_dims=True) - differences), values.shape)


@triton.jit
def _mix_256(values: tl.tensor) -> tl.tensor:
    """Four steps of `_mix_fours` on the tensor cores, which is faster: each group of 256 is a 16 x 16 matrix, whose
    columns and then rows are mixed. Rounding to bfloat16 on the way adds 3% to INT8's own error."""
    groups: tl.constexpr = values.shape[0] // 256
    apart = tl.arange(0, 16)[:, None] ^ tl.arange(0, 16)[None, :]
    signs = tl.where(((apart & 3) == 3) != (apart >> 2 == 3), -1.0, 1.0).to(_MIXED_AS)
    x = values
    for _ in tl.static_range(2):
        turned = tl.permute(tl.reshape(x.to(_MIXED_AS), (groups, 16, 16)), (0, 2, 1))
        x = tl.dot(tl.reshape(turned, (groups * 16, 16)), signs)
    return tl.reshape(x, values.shape)


@triton.jit
def store_row(
    values: tl.tensor, out: tl.tensor, scale_out: tl.tensor, row: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr
) -> None:
    """Store a row of float32 `values` at the pointers `out`. With `scale_out`, in 8 bits, and its scale there."""
    if out.dtype.element_ty == tl.int8:
        # The rotation of `rotation_group(WIDTH)` columns, in up to four steps. Each step doubles the row's length.
        shrink = 1.0 / _INT8_MAX
        if WIDTH % 256 == 0:
            values = _mix_256(values)
            shrink /= 16
        else:
            for step in tl.static_range(3):
                if WIDTH % (4 << 2 * step) == 0:
                    values = _mix_fours(values, 1 << 2 * step)
                    shrink *= 0.5
        # An integer cannot be a NaN, so the scale must carry one on. Compared by its bits, a NaN is the largest value.
        peak = tl.max(tl.abs(values).to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True) + _MIN_PEAK
        tl.store(scale_out + row, peak * shrink)
        values = tl.fma(values, 1.0 / peak * _INT8_MAX, _ROUNDER).to(tl.int32, bitcast=True)
    elif scale_out is not None:
        scale = tl.maximum(tl.max(tl.where(mask, tl.abs(values), 0.0)), _MIN_PEAK) / _FP8_MAX
        tl.store(scale_out + row, scale)
        values = values * (1.0 / scale)  # the cast saturates, so a rounding past the top is harmless
    tl.store(out, values.to(out.dtype.element_ty), mask=mask)


@triton.jit
def _quantise(x: tl.tensor, out: tl.tensor, scale_out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < WIDTH
    values = tl.load(x + row * WIDTH + columns, mask=mask, other=0.0).to(tl.float32)
    store_row(values, out + row * WIDTH + columns, scale_out, row, mask, WIDTH)


def quantise(x: Tensor, dtype: torch.dtype = FP8) -> Rows:
    if dtype.itemsize > 1:
        return x.to(dtype)
    rows, width = x.shape
    result, *out = empty_rows(rows, width, dtype, x.device)
    _quantise[(rows,)](x.contiguous(), *out, width, **row_launch(width, dtype))
    return result
