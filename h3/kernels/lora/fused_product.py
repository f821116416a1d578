"""`add_product` in one pass over the output."""

import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.lora import MIXER

_MIXER = tl.constexpr(MIXER)
_ROWS, _COLUMNS, _RANKS = 64, 128, 64


@triton.jit(do_not_specialize=["rows"])
def _add_product(
    out: tl.tensor,
    low: tl.tensor,
    up: tl.tensor,
    rows: tl.int32,
    columns: tl.int32,
    rank: tl.int32,
    out_stride: tl.int32,
    low_stride: tl.int32,
    up_stride: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RANKS: tl.constexpr,
) -> None:
    across = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    cells, inside = out + row * out_stride + column, (row < rows) & (column < columns)
    before = tl.load(cells, mask=inside, other=0.0)

    change = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rank, RANKS):
        k = start + tl.arange(0, RANKS)
        a = tl.load(low + row * low_stride + k[None, :], mask=(row < rows) & (k[None, :] < rank), other=0.0)
        b = tl.load(up + column * up_stride + k[:, None], mask=(column < columns) & (k[:, None] < rank), other=0.0)
        change = tl.dot(a, b, change, input_precision="ieee")

    total = before.to(tl.float32) + change
    if out.dtype.element_ty == tl.bfloat16:
        dice = (change.to(tl.int32, bitcast=True) * _MIXER >> 16) & 0xFFFF
        rounded = ((total.to(tl.int32, bitcast=True) + dice) & -0x10000).to(tl.float32, bitcast=True)
        total = tl.where(total == total, rounded, total)  # adding to a NaN's bits could overflow them into a zero
    tl.store(cells, total.to(out.dtype.element_ty), mask=inside)


def add_product(out: Tensor, low: Tensor, up: Tensor) -> None:
    (rows, columns), strides = out.shape, [operand.stride(0) for operand in (out, low, up)]
    grid = (triton.cdiv(rows, _ROWS) * triton.cdiv(columns, _COLUMNS),)
    _add_product[grid](out, low, up, rows, columns, low.shape[1], *strides, _ROWS, _COLUMNS, _RANKS, num_stages=2)
