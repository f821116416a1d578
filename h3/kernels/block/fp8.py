"""Quantise to FP8 with one scale a row: as a kernel of its own, or through `store_row` at the end of another."""

import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.operands import FP8_MAX, MIN_PEAK, Fp8Rows

_FP8_MAX = tl.constexpr(FP8_MAX)
_MIN_PEAK = tl.constexpr(MIN_PEAK)


def row_launch(width: int) -> dict[str, int]:
    """Launch options for a program that holds a whole row in registers."""
    block = triton.next_power_of_2(width)
    return {"BLOCK": block, "num_warps": min(max(block // 1024, 4), 16)}


@triton.jit
def store_row(values: tl.tensor, out: tl.tensor, scale_out: tl.tensor, row: tl.tensor, mask: tl.tensor) -> None:
    """Store a row of float32 `values` at the pointers `out`. With `scale_out`, as FP8, and its scale there."""
    if scale_out is not None:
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
    store_row(values, out + row * WIDTH + columns, scale_out, row, mask)


def quantise(x: Tensor) -> Fp8Rows:
    rows, width = x.shape
    result = Fp8Rows.empty(rows, width, x.device)
    _quantise[(rows,)](x.contiguous(), *result, width, **row_launch(width))
    return result
