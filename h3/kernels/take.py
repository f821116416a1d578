"""Gather short rows. The twin is `index_select`, which gives each row a block and is four times slower at 256 bytes."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _take(
    source: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    count: tl.int32,
    DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None]
    column = tl.arange(0, BLOCK_DIM)[None, :]
    mask = (row < count) & (column < DIM)
    taken = tl.load(index + row, mask=row < count, other=0).to(tl.int64)
    tl.store(out + row.to(tl.int64) * DIM + column, tl.load(source + taken * DIM + column, mask=mask), mask=mask)


def take(source: Tensor, index: Tensor) -> Tensor:
    """`source[index]`, for contiguous (rows, dim) and contiguous int32 of any shape."""
    dim, count = source.shape[1], index.numel()
    out, block_dim = source.new_empty(*index.shape, dim), triton.next_power_of_2(dim)
    rows = max(1, 4096 // block_dim)
    _take[(triton.cdiv(count, rows),)](source, index, out, count, DIM=dim, BLOCK_ROWS=rows, BLOCK_DIM=block_dim)
    return out
