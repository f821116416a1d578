"""What the block kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
INT8_MAX = 127.0
MIN_PEAK = 1e-20  # keeps the scale of a row of zeros from being zero


class ScaledRows(NamedTuple):
    """A matrix as `values * scales`.

    INT8 values are those of the matrix after ConvRot's rotation of each `rotation_group` columns, which spreads a loud
    channel over its group. The rotation cancels in the product of two such matrices.
    """

    values: Tensor  # e4m3 or int8 (rows, width)
    scales: Tensor  # float32 (rows, 1)


Rows = Tensor | ScaledRows


def rotation_group(width: int) -> int:
    """256 for all of the released model's layers, as in its ConvRot files."""
    return next(group for group in (256, 64, 16, 4, 1) if width % group == 0)


def empty_rows(rows: int, width: int, dtype: torch.dtype, device: torch.device) -> tuple[Rows, Tensor, Tensor | None]:
    """A kernel's result, then the values and the scales (None unless they have 8 bits) that it is to write."""
    values = torch.empty(rows, width, dtype=dtype, device=device)
    if dtype.itemsize > 1:
        return values, values, None
    result = ScaledRows(values, torch.empty(rows, 1, device=device))
    return result, *result


class Residual(NamedTuple):
    """The output of attention or of the MLP, before `update * gate` has been added to the hidden state."""

    update: Tensor  # (rows, width)
    gate: Tensor  # (slots, width)


class Hidden(NamedTuple):
    """The hidden state, for a product that adds its result to it as a Residual would be: times each row's gate."""

    x: Tensor  # (rows, width)
    gate: Tensor  # (slots, width)
    slots: Tensor  # int32 (rows,)


class Modulation(NamedTuple):
    shift: Tensor  # (slots, width)
    scale: Tensor  # (slots, width)


class Rope(NamedTuple):
    """RoPE's tables: channel c becomes x[c] * cos[c] + x[partner(c)] * sin[c].

    Row r uses row r % len(cos) of the tables, so one set serves a batch of equally long sequences.
    """

    cos: Tensor  # float32 (rows, head_dim); 1 on the channels that do not turn
    sin: Tensor  # float32 (rows, head_dim); negated on the first `pairs` channels, 0 on those that do not turn
    pairs: int  # channel c turns with channel c + pairs

    @classmethod
    def from_angles(cls, angles: Tensor, head_dim: int) -> "Rope":
        """`angles` is float32 (rows, pairs)."""
        still = angles.new_zeros(len(angles), head_dim - 2 * angles.shape[1])
        signed = torch.cat([-angles, angles, still], dim=1)
        return cls(signed.cos(), signed.sin(), angles.shape[1])
