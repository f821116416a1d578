"""Gather each row's heads from the buffer that other ranks returned them to. See `torch_ops.take`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.fp8 import row_launch, store_row
from h3.kernels.block.operands import Rows, empty_rows


@triton.jit
def _take(
    source: tl.tensor,
    places: tl.tensor,
    out: tl.tensor,
    scale_out: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_HEADS: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    head, channel = tl.arange(0, PADDED_HEADS)[:, None], tl.arange(0, PADDED_DIM)[None, :]
    mask = (head < HEADS) & (channel < DIM)
    place = tl.load(places + row * HEADS + head, mask=head < HEADS, other=0).to(tl.int64)
    values = tl.load(source + place * DIM + channel, mask=mask, other=0.0).to(tl.float32)
    store_row(values, out + (row * HEADS + head) * DIM + channel, scale_out, row, mask)


def take(source: Tensor, places: Tensor, dtype: torch.dtype) -> Rows:
    (rows, heads), dim = places.shape, source.shape[1]
    result, out, scales = empty_rows(rows, heads * dim, dtype, source.device)
    padded, warps = map(triton.next_power_of_2, (heads, dim)), row_launch(heads * dim)["num_warps"]
    _take[(rows,)](source, places, out, scales, heads, dim, *padded, num_warps=warps)
    return result
