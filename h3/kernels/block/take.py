"""Gather each row's heads from the buffer that other ranks returned them to. See `torch_ops.take`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.eight_bit import row_launch, store_row
from h3.kernels.block.operands import Rows, empty_rows


@triton.jit
def _take(
    source: tl.tensor,
    places: tl.tensor,
    out: tl.tensor,
    scale_out: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < HEADS * DIM
    place = tl.load(places + row * HEADS + columns // DIM, mask=mask, other=0).to(tl.int64)
    values = tl.load(source + place * DIM + columns % DIM, mask=mask, other=0.0).to(tl.float32)
    store_row(values, out + row * (HEADS * DIM) + columns, scale_out, row, mask, HEADS * DIM)


def take(source: Tensor, places: Tensor, dtype: torch.dtype) -> Rows:
    (rows, heads), dim = places.shape, source.shape[1]
    result, out, scales = empty_rows(rows, heads * dim, dtype, source.device)
    _take[(rows,)](source, places, out, scales, heads, dim, **row_launch(heads * dim, dtype))
    return result
