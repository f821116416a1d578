"""Cells of the clip that sampling is to leave as they are, wholly or in part."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from h3.core.layout import Grid
from h3.errors import InputError

_FINE, _COARSE = 256, 8  # a row's share is rounded up to 1/256, or to 1/8 if that leaves too many distinct ones


@dataclass(frozen=True, eq=False)
class Held:
    """A row with share m runs at noise level m * sigma. All but `rows` broadcast to the stream's latents."""

    source: Tensor
    anchor: Tensor  # the source as the model is shown it: a picture with a trace of noise, like a keyframe
    mask: Tensor  # each cell's own share: 1 is made again, and 0 is the source
    share: Tensor  # the same for all the cells of a row, because the model gives a row one time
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
    """The most of the mask in each row. Each distinct share costs a set of AdaLN values, so they are kept few."""
    most = max_pool3d(mask[None], patch)[0] if patch else mask
    fine = (most * _FINE).ceil() / _FINE
    return fine if len(fine.unique()) <= _COARSE + 1 else (most * _COARSE).ceil() / _COARSE
