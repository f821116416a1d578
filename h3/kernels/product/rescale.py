"""`apply_scales` in one pass over the output, and with one rounding."""

import triton
import triton.language as tl
from torch import Tensor

_ROWS, _COLUMNS = 8, 512


@triton.jit(do_not_specialize=["rows"])
def _apply_scales(
    out: tl.tensor,
    row_scales: tl.tensor,
    column_scales: tl.tensor,
    rows: tl.int32,
    columns: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    cells, inside = out + row * columns + column, (row < rows) & (column < columns)
    scaled = tl.load(cells, mask=inside).to(tl.float32) * tl.load(row_scales + row, mask=row < rows)
    scaled *= tl.load(column_scales + column, mask=column < columns)
    tl.store(cells, scaled.to(out.dtype.element_ty), mask=inside)


def apply_scales(out: Tensor, row_scales: Tensor, column_scales: Tensor) -> None:
    rows, columns = out.shape
    grid = (triton.cdiv(rows, _ROWS) * triton.cdiv(columns, _COLUMNS),)
    _apply_scales[grid](out, row_scales, column_scales, rows, columns, _ROWS, _COLUMNS)
