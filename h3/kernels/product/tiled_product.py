"""The fused 8-bit product in Triton, for every card from Ampere on."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block import ScaledRows
from h3.kernels.product.lora_term import LoraTerm

_BAND = tl.constexpr(16)  # tiles of rows that go across the weight together, so that both stay in the L2 cache
_RANKS = tl.constexpr(64)  # of a LoRA, at a time
NARROW = 1024  # outputs. A narrower product, such as a LoRA's first, only waits for memory and wants many small tiles


class ProductTile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    warps: int
    stages: int  # each takes (rows + outputs) * depth bytes of shared memory


def tile_for(capability: int, outputs: int) -> ProductTile:
    """Only Hopper's is tuned. The others are the shape that CUTLASS uses for INT8, which fits 99 KiB."""
    if outputs < NARROW:
        return ProductTile(64, 128, 128, 4, 3)
    return ProductTile(128, 256, 128, 8, 4) if capability == 90 else ProductTile(128, 256, 64, 8, 3)


@triton.jit(do_not_specialize=["rows"])
def _multiply(
    x: tl.tensor,
    x_scales: tl.tensor,
    weight: tl.tensor,
    weight_scales: tl.tensor,
    out: tl.tensor,
    low: tl.tensor,
    up: tl.tensor,
    rows: tl.int32,
    outputs: tl.int32,
    width: tl.int32,
    rank: tl.int32,
    first_rank: tl.int32,
    second_rank: tl.int32,
    third_rank: tl.int32,
    ranks: tl.int32,
    GATED: tl.constexpr,
    RAGGED: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    in_band = _BAND * tl.cdiv(outputs, OUTPUTS)
    band, place = tl.program_id(0) // in_band, tl.program_id(0) % in_band
    height = tl.minimum(tl.cdiv(rows, ROWS) - band * _BAND, _BAND)
    top, across = (band * _BAND + place % height) * ROWS, place // height
    # A tile that passes an edge repeats the last row or output there, and does not store it.
    row = tl.minimum(tl.arange(0, ROWS), rows - 1 - top)
    output = across * OUTPUTS + tl.arange(0, OUTPUTS)
    output = tl.minimum(output, outputs - 1)
    if GATED:  # each value next to its gate, where one thread holds both
        output = output // 2 + output % 2 * (outputs // 2)
    top = top.to(tl.int64)

    k = tl.arange(0, DEPTH)
    left, right = x + top * width + (row[:, None] * width + k[None, :]), weight + (output[None, :] * width + k[:, None])
    sums = tl.zeros((ROWS, OUTPUTS), tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, width, DEPTH):
        if RAGGED:
            a = tl.load(left + start, mask=k[None, :] < width - start, other=0.0)
            b = tl.load(right + start, mask=k[:, None] < width - start, other=0.0)
        else:
            a, b = tl.load(left + start), tl.load(right + start)
        sums = tl.dot(a, b, sums, out_dtype=sums.dtype)
    total = sums.to(tl.float32) * tl.load(x_scales + top + row)[:, None] * tl.load(weight_scales + output)[None, :]

    if low is not None:
        part = 3 * across * OUTPUTS // outputs
        first = tl.where(part == 0, first_rank, tl.where(part == 1, second_rank, third_rank))
        for start in tl.range(0, ranks, _RANKS, num_stages=1):
            r = first + start + tl.arange(0, _RANKS)
            some_low = tl.load(low + top * rank + (row[:, None] * rank + r[None, :]), mask=r[None, :] < rank, other=0.0)
            some_up = tl.load(up + (output[None, :] * rank + r[:, None]), mask=r[:, None] < rank, other=0.0)
            total = tl.dot(some_low, some_up, total, input_precision="ieee")

    if GATED:
        value, gate = tl.split(tl.reshape(total, (ROWS, OUTPUTS // 2, 2)))
        result, columns = value * gate * tl.sigmoid(gate), outputs // 2
    else:
        result, columns = total, outputs
    down, column = tl.arange(0, ROWS)[:, None], (across * result.shape[1] + tl.arange(0, result.shape[1]))[None, :]
    inside = (down < rows - top) & (column < tl.multiple_of(columns, 8))
    tl.store(out + top * columns + (down * columns + column), result.to(out.dtype.element_ty), mask=inside)


def multiply(
    x: ScaledRows, weight: ScaledRows, dtype: torch.dtype, lora: LoraTerm | None = None, gated: bool = False
) -> Tensor:
    """A fused `Product.multiply`."""
    assert all(part.is_contiguous() for part in (*x, *weight))
    (rows, width), outputs = x.values.shape, len(weight.values)
    out = x.values.new_empty(rows, outputs // 2 if gated else outputs, dtype=dtype)
    tile = tile_for(_capability(), outputs)
    factors, ranks = (lora[:2], (lora.up.shape[1], *lora.ranks(tile.outputs))) if lora else ((None, None), (0,) * 5)
    _multiply[(triton.cdiv(rows, tile.rows) * triton.cdiv(outputs, tile.outputs),)](
        *(*x, *weight, out, *factors, rows, outputs, width, *ranks),
        *(gated, bool(width % tile.depth), tile.rows, tile.outputs, tile.depth),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out


def _capability() -> int:
    """Of the card that Triton compiles for, such as 89."""
    return 0 if triton.knobs.runtime.interpret else triton.runtime.driver.active.get_current_target().arch
