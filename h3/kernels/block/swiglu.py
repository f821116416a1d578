"""SwiGLU in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.eight_bit import row_launch, store_row
from h3.kernels.block.operands import Rows, empty_rows


@triton.jit
def _swiglu(x: tl.tensor, out: tl.tensor, scale_out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    pieces: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    row = (tl.program_id(0) // pieces).to(tl.int64)
    columns = tl.program_id(0) % pieces * BLOCK + tl.arange(0, BLOCK)
    mask = columns < WIDTH
    value = tl.load(x + row * (2 * WIDTH) + columns, mask=mask, other=0.0).to(tl.float32)
    gate = tl.load(x + row * (2 * WIDTH) + WIDTH + columns, mask=mask, other=0.0).to(tl.float32)
    store_row(value * gate * tl.sigmoid(gate), out + row * WIDTH + columns, scale_out, row, mask, WIDTH)


def swiglu(x: Tensor, dtype: torch.dtype) -> Rows:
    rows, width = x.shape[0], x.shape[1] // 2
    result, *out = empty_rows(rows, width, dtype, x.device)
    launch = row_launch(width if dtype.itemsize == 1 else min(width, 2048), dtype)  # a scale needs the whole row
    _swiglu[(rows * triton.cdiv(width, launch["BLOCK"]),)](x.contiguous(), *out, width, **launch)
    return result
