"""The INT8 operations of layers.py in one Triton launch each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.vae.layers import GROUP, MIN_PEAK, Rotated

_GROUP, _MIN_PEAK = tl.constexpr(GROUP), tl.constexpr(MIN_PEAK)
TUNE = {2048: (4, 2), 8192: (4, 4)}
_PRODUCT = {"ROWS": 128, "COLUMNS": 128, "INNER": 128, "BAND": 16, "num_warps": 8, "num_stages": 3}


@triton.jit(do_not_specialize=["rows"])
def _rotate(
    x: tl.tensor,
    rotation: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    rows: tl.int32,
    eps: tl.float32,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    within = tl.arange(0, _GROUP)
    columns = tl.arange(0, GROUPS)[:, None] * _GROUP + within
    mask = columns < WIDTH
    matrix = tl.load(rotation + within[:, None] * _GROUP + within)
    first = tl.program_id(0) * ROWS
    for row in range(first, tl.minimum(first + ROWS, rows)):
        cells = tl.cast(row, tl.int64) * WIDTH + columns
        values = tl.load(x + cells, mask=mask, other=0.0)
        if gain is not None:
            values *= tl.rsqrt(tl.sum(values * values) / WIDTH + eps) * tl.load(gain + columns, mask=mask, other=0.0)
        turned = tl.dot(values.to(tl.float16), matrix)
        scale = tl.maximum(tl.max(tl.abs(turned)), _MIN_PEAK) / 127
        # The sum carries a NaN, which a maximum would drop and INT8 cannot hold.
        tl.store(scales + row, scale + 0 * tl.sum(turned))
        # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the float's low bits.
        tl.store(out + cells, (turned * (1 / scale) + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8), mask=mask)


def rotate_to_int8(x: Tensor, rotation: Tensor, gain: Tensor | None = None, eps: float = 0) -> Rotated:
    """`rotation` is float16. With `gain`, `x` is float32."""
    rows, width = x.shape
    result = Rotated(torch.empty(x.shape, dtype=torch.int8, device=x.device), torch.empty(rows, device=x.device))
    groups, (each, warps) = max(16, triton.next_power_of_2(width // GROUP)), TUNE.get(width, (4, 4))
    grid = (triton.cdiv(rows, each),)
    _rotate[grid](x.contiguous(), rotation, gain, *result, rows, eps, width, groups, each, num_warps=warps)
    return result


@triton.jit(do_not_specialize=["rows"])
def _affine(
    x: tl.tensor,
    row_scales: tl.tensor,
    weight: tl.tensor,
    column_scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.int32,
    columns: tl.int32,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INNER: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    # A band of rows goes through all the columns before the next, so that its inputs stay in L2.
    across = tl.cdiv(columns, COLUMNS)
    top = tl.program_id(0) // (BAND * across) * BAND
    height, within = tl.minimum(BAND, tl.cdiv(rows, ROWS) - top), tl.program_id(0) - top * across
    row = ((top + within % height) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = (within // height * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.int32)
    for start in range(0, WIDTH, INNER):
        k = start + tl.arange(0, INNER)
        a = tl.load(x + row * WIDTH + k[None, :], mask=(row < rows) & (k[None, :] < WIDTH), other=0)
        b = tl.load(weight + column * WIDTH + k[:, None], mask=(column < columns) & (k[:, None] < WIDTH), other=0)
        sums = tl.dot(a, b, sums, out_dtype=tl.int32)
    result = sums.to(tl.float32) * tl.load(row_scales + row, mask=row < rows)
    result *= tl.load(column_scales + column, mask=column < columns)
    result += tl.load(bias + column, mask=column < columns)
    tl.store(out + row * columns + column, result.to(out.dtype.element_ty), mask=(row < rows) & (column < columns))


def int8_affine(x: Rotated, weight: Rotated, bias: Tensor, dtype: torch.dtype) -> Tensor:
    (rows, width), columns = x.values.shape, len(bias)
    out = bias.new_empty(rows, columns, dtype=dtype)
    grid = (triton.cdiv(rows, _PRODUCT["ROWS"]) * triton.cdiv(columns, _PRODUCT["COLUMNS"]),)
    _affine[grid](*x, *weight, bias, out, rows, columns, width, **_PRODUCT)
    return out
