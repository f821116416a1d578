"""Matrix products of 8-bit rows, `x @ weight.T`. Each row of `x` and of `weight` has a scale of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from h3.config.linear_settings import Arithmetic
from h3.kernels.block import BlockKernels
from h3.kernels.block.operands import FP8
from h3.kernels.product import torch_products


@dataclass(frozen=True)
class Product:
    """`multiply(x, weight, dtype)` gives (rows, outputs) as `dtype`.

    If `fused`, it takes two more arguments, and does their work before it rounds its sums: `lora`, a LoraTerm to add,
    and `gated`, to give SwiGLU of the outputs, which is half as wide. If it `adds`, it also takes `into`, a Hidden,
    and then gives that hidden state.
    """

    name: str
    takes: torch.dtype
    multiply: Callable[..., Tensor]
    fused: bool = False
    adds: bool = False


def choose_product(arithmetic: Arithmetic, kernels: BlockKernels) -> Product | None:
    """None for `plain`, which is not an 8-bit product."""
    if arithmetic == "plain":
        return None
    takes = torch.int8 if arithmetic == "int8" else FP8
    if kernels.name == "torch":
        unit_scales = partial(torch_products.per_tensor_fp8, apply_scales=torch_products.apply_scales)
        in_torch: dict[str, Callable[..., Tensor]] = {"int8": torch_products.int8, "fp8-tensor": unit_scales}
        return Product("torch", takes, in_torch.get(arithmetic, torch_products.row_wise_fp8))

    from h3.kernels.product import rescale, tiled_product

    if arithmetic == "fp8-tensor":
        return Product("torch", takes, partial(torch_products.per_tensor_fp8, apply_scales=rescale.apply_scales))
    if kernels.hopper:
        from h3.kernels.product import hopper_product

        return Product("hopper", takes, hopper_product.multiply, fused=True, adds=True)
    if arithmetic == "int8":
        return Product("triton", takes, tiled_product.multiply, fused=True)
    return Product("torch", takes, torch_products.row_wise_fp8)
