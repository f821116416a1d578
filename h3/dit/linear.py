"""Matrix products. A layer's `takes` tells the kernel before it what to emit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from h3.errors import InputError
from h3.kernels.block import Fp8Rows, Rows
from h3.kernels.block.operands import FP8
from h3.model_configs import DitConfig


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # (out, in)
    bias: Tensor | None = None

    @property
    def takes(self) -> torch.dtype:
        return self.weight.dtype

    def __call__(self, x: Rows) -> Tensor:
        assert isinstance(x, Tensor)
        return torch.nn.functional.linear(x, self.weight, self.bias)


@dataclass(frozen=True)
class Fp8Linear:
    """One scale for each output channel of the weight, and one for each row of the input."""

    weight: Fp8Rows
    gives: torch.dtype
    takes = FP8

    def __call__(self, x: Rows) -> Tensor:
        assert isinstance(x, Fp8Rows)
        weight, scales = self.weight.values.T, self.weight.scales.T
        if not weight.is_cuda:
            return (x.values.float() @ weight.float() * x.scales * scales).to(self.gives)
        return torch._scaled_mm(x.values, weight, x.scales, scales, out_dtype=self.gives, use_fast_accum=True)


def check_fp8(config: DitConfig, dtype: torch.dtype, device: torch.device) -> None:
    if device.type != "cuda":
        return
    if torch.cuda.get_device_capability(device) < (8, 9):
        raise InputError(f"{torch.cuda.get_device_name(device)} has no FP8 arithmetic. Set fp8 = false.")
    widths = (config.hidden_size, config.ffn_dim, config.num_attention_heads * config.attention_head_dim)
    if dtype != torch.bfloat16 or any(width % 16 for width in widths):
        raise InputError("FP8 on a GPU needs bfloat16 and layer widths in multiples of 16. Set fp8 = false.")
