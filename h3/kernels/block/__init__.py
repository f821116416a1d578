"""Everything in a transformer block that is neither a matrix product nor attention.

twins.py defines each operation in plain torch; the other files do the same in one Triton launch.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

from h3.errors import InputError
from h3.kernels.block import twins
from h3.kernels.block.operands import Fp8Rows, Modulation, Residual, Rope, Rows

__all__ = ["Fp8Rows", "Kernels", "Modulation", "Residual", "Rope", "Rows", "choose_kernels"]


@dataclass(frozen=True)
class Kernels:
    name: str
    add_norm: Callable[..., Rows]
    norm_rope: Callable[..., None]
    swiglu: Callable[..., Rows]
    quantise: Callable[[Tensor], Fp8Rows]
    take: Callable[[Tensor, Tensor, torch.dtype], Rows]


def choose_kernels(choice: Literal["auto", "triton", "torch"], device: torch.device) -> Kernels:
    installed = find_spec("triton") is not None
    if choice == "torch" or (choice == "auto" and not (installed and device.type == "cuda")):
        return Kernels("torch", twins.add_norm, twins.norm_rope, twins.swiglu, twins.quantise, twins.take)
    if not installed or (device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1"):
        raise InputError('kernels = "triton" needs a CUDA GPU and the triton package.')

    from h3.kernels.block import fp8, norm, rope, swiglu, take

    return Kernels("triton", norm.add_norm, rope.norm_rope, swiglu.swiglu, fp8.quantise, take.take)
