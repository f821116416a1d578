"""Everything in a transformer block that is neither a matrix product nor attention.

torch_ops.py defines each operation in plain torch; the other files do the same in one Triton launch.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

from h3.errors import InputError
from h3.kernels.block import torch_ops
from h3.kernels.block.operands import Modulation, Residual, Rope, Rows, ScaledRows

__all__ = ["BlockKernels", "Modulation", "Residual", "Rope", "Rows", "ScaledRows", "choose_kernels"]


@dataclass(frozen=True)
class BlockKernels:
    name: str
    add_norm: Callable[..., Rows]
    norm_rope: Callable[..., None]
    swiglu: Callable[..., Rows]
    quantise: Callable[..., Rows]
    take: Callable[[Tensor, Tensor, torch.dtype], Rows]
    hopper: bool = False  # whether 8-bit products and the video decoder may use the CUDA kernels for Hopper


def choose_kernels(choice: Literal["auto", "triton", "torch"], device: torch.device) -> BlockKernels:
    installed = find_spec("triton") is not None
    if choice == "torch" or (choice == "auto" and not (installed and device.type == "cuda")):
        return BlockKernels(
            "torch", torch_ops.add_norm, torch_ops.norm_rope, torch_ops.swiglu, torch_ops.quantise, torch_ops.take
        )
    if not installed or (device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1"):
        raise InputError('kernels = "triton" needs a CUDA GPU and the triton package.')

    from h3.kernels.block import eight_bit, norm, rope, swiglu, take

    hopper = choice == "auto" and torch.cuda.get_device_capability(device) == (9, 0)
    return BlockKernels("triton", norm.add_norm, rope.norm_rope, swiglu.swiglu, eight_bit.quantise, take.take, hopper)
