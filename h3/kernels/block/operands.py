"""What the block kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
MIN_PEAK = 1e-20  # keeps the scale of a row of zeros from being zero


class Fp8Rows(NamedTuple):
    """A matrix as `values * scales`."""

    values: Tensor  # e4m3 (rows, width)
    scales: Tensor  # float32 (rows, 1)

    @classmethod
    def empty(cls, rows: int, width: int, device: torch.device) -> "Fp8Rows":
        return cls(torch.empty(rows, width, dtype=FP8, device=device), torch.empty(rows, 1, device=device))


Rows = Tensor | Fp8Rows


def empty_rows(rows: int, width: int, dtype: torch.dtype, device: torch.device) -> tuple[Rows, Tensor, Tensor | None]:
    """A kernel's result, then the values and the scales (None unless FP8) that it is to write."""
    if dtype == FP8:
        result = Fp8Rows.empty(rows, width, device)
        return result, *result
    values = torch.empty(rows, width, dtype=dtype, device=device)
    return values, values, None


class Residual(NamedTuple):
    """The output of attention or of the MLP, before `update * gate` has been added to the hidden state."""

    update: Tensor  # (rows, width)
    gate: Tensor  # (slots, width)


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
