"""Cells of the clip that sampling is to leave as they are, wholly or in part."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from h3.core.layout import Grid
from h3.errors import InputError

# Shares are rounded up to multiples of 1/256, or of 1/8 if that would leave more than 9 distinct values.
_FINE, _COARSE = 256, 8


@dataclass(frozen=True, eq=False)
class Held:
    """What a mask holds of one stream.

    A row's share, from 0 to 1, is how much of it is made again: a row with share m is sampled at the noise level m *
    sigma. Every tensor but `rows` broadcasts to the stream's latents.
    """

    source: Tensor  # the clean latents that are being held
    anchor: Tensor  # the source as the model is shown it: a picture with a trace of noise, like a keyframe
    mask: Tensor  # each cell's own value: 1 is made again, and 0 stays the source
    share: Tensor  # the largest `mask` in the cell's row, because the model gives a whole row one noise level
    rows: Tensor  # (rows,): the shares in the DiT's order, on the CPU

    def shown(self, x: Tensor) -> Tensor:
        return self.share * x + (1 - self.share) * self.anchor

    def estimate(self, x: Tensor, velocity: Tensor, sigma: float) -> Tensor:
        """The clean clip, from the velocity that the model gave for `shown(x)`."""
        return self.mask * (self.shown(x) + self.share * sigma * velocity) + (1 - self.mask) * self.source


def checked_mask(mask: Tensor | float, shape: tuple[int, ...], name: str) -> Tensor:
    """float32 of `shape`, on the CPU."""
    try:
        values = torch.as_tensor(mask).to("cpu", torch.float32)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be a tensor or a number, not {type(mask).__name__}.") from None
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"{name} must hold values from 0 to 1.")
    try:
        return values.broadcast_to(shape)
    except RuntimeError:
        raise InputError(f"{name} has the shape {tuple(values.shape)}, and these latents need {shape}.") from None


def row_shares(mask: Tensor, patch: Grid | None = None) -> Tensor:
    """Each row's share: the largest mask value among its cells, rounded up.

    Each distinct share needs its own AdaLN values at every step, so the rounding keeps them few.
    """
    most = max_pool3d(mask[None], patch)[0] if patch else mask
    fine = (most * _FINE).ceil() / _FINE
    return fine if len(fine.unique()) <= _COARSE + 1 else (most * _COARSE).ceil() / _COARSE
