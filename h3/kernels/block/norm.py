"""Gated residual, RMS norm and modulation in one pass over a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.eight_bit import row_launch, store_row
from h3.kernels.block.operands import Modulation, Residual, Rows, empty_rows


@triton.jit
def _add_norm(
    stream: tl.tensor,
    update: tl.tensor,
    gate: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    scale: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    scale_out: tl.tensor,
    eps: tl.float32,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < WIDTH
    cells = row * WIDTH + columns
    table = columns
    if slots is not None:
        table += tl.load(slots + row) * WIDTH

    x = tl.load(stream + cells, mask=mask, other=0.0).to(tl.float32)
    if update is not None:
        y = tl.load(update + cells, mask=mask, other=0.0).to(tl.float32)
        rounded = (x + y * tl.load(gate + table, mask=mask, other=0.0).to(tl.float32)).to(stream.dtype.element_ty)
        tl.store(stream + cells, rounded, mask=mask)
        x = rounded.to(tl.float32)  # as stored, so that adding now or in a separate pass gives the same bytes
    x *= tl.rsqrt(tl.sum(x * x, axis=0) / WIDTH + eps)
    x *= tl.load(gain + columns, mask=mask, other=0.0).to(tl.float32)
    if shift is not None:
        x *= 1.0 + tl.load(scale + table, mask=mask, other=0.0).to(tl.float32)
        x += tl.load(shift + table, mask=mask, other=0.0).to(tl.float32)
    store_row(x, out + cells, scale_out, row, mask, WIDTH)


def add_norm(
    x: Tensor,
    residual: Residual | None,
    gain: Tensor,
    modulation: Modulation | None,
    slots: Tensor | None,
    eps: float,
    dtype: torch.dtype,
) -> Rows:
    assert all(operand.is_contiguous() for operand in (x, *(residual or ()), *(modulation or ())))
    rows, width = x.shape
    result, *out = empty_rows(rows, width, dtype, x.device)
    absent = (None, None)
    _add_norm[(rows,)](
        x, *(residual or absent), gain, *(modulation or absent), slots, *out, eps, width, **row_launch(width, dtype)
    )
    return result
