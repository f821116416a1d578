"""The operands of the video decoder's products, and INT8 in plain torch: its definition, and what runs on a CPU."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

GROUP = 64  # channels that are rotated together
MIN_PEAK = 1e-20  # keeps the scale of a row of zeros from being zero


class Rotated(NamedTuple):
    """A matrix in INT8, with each group of channels multiplied by a Hadamard matrix first.

    That spreads a channel that is far larger than the rest over its group, so that it does not set a coarse scale for
    the whole row. The rotation is orthogonal, and cancels in a product of two such matrices.
    """

    values: Tensor  # int8 (rows, width)
    scales: Tensor  # float32 (rows,)


Matrix = Tensor | Rotated


class Affine(NamedTuple):
    weight: Matrix  # (outputs, inputs)
    bias: Tensor  # float32


def hadamard(device: torch.device) -> Tensor:
    """Orthogonal, (GROUP, GROUP). Its entries are an eighth or minus that, which float16 holds exactly."""
    matrix = four = 0.5 - torch.eye(4, device=device)  # its rows sum to 1, so a group's mean stays spread out too
    while len(matrix) < GROUP:
        matrix = torch.kron(matrix, four)
    return matrix


def rotate_to_int8(x: Tensor, rotation: Tensor, gain: Tensor | None = None, eps: float = 0) -> Rotated:
    """With `gain`, the rows are RMS-normalised first."""
    x = x.float() if gain is None else rms_norm(x.float(), x.shape[1:], gain, eps)
    turned = (x.reshape(-1, GROUP) @ rotation.float()).view(x.shape)
    scales = torch.linalg.vector_norm(turned, torch.inf, dim=1).clamp_min_(MIN_PEAK) / 127
    return Rotated(turned.div_(scales[:, None]).round_().to(torch.int8), scales)


def int8_affine(x: Rotated, weight: Rotated, bias: Tensor, dtype: torch.dtype) -> Tensor:
    sums = x.values.float() @ weight.values.float().T
    return sums.mul_(x.scales[:, None]).mul_(weight.scales).add_(bias).to(dtype)
