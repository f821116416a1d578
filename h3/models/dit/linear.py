"""Linear layers. A layer's `takes` is the dtype of its input, which the kernel before it is asked to write."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from h3.checkpoint.packed import Packed, Weight, pick
from h3.checkpoint.tensors import unpacked
from h3.kernels.block import Fp8Rows, Rows
from h3.kernels.block.operands import FP8

Choose = Callable[[Tensor], Tensor]  # from a tensor with a row for each output, some of those rows


class Layer(Protocol):
    @property
    def takes(self) -> torch.dtype: ...

    def __call__(self, x: Rows) -> Tensor: ...

    def ready(self) -> "Layer":
        """With its weights unpacked, for several calls in a row."""

    def outputs(self, choose: Choose) -> "Layer":
        """A layer that gives only some of this one's outputs."""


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

    def ready(self) -> "Linear":
        return self

    def outputs(self, choose: Choose) -> "Linear":
        return Linear(choose(self.weight), None if self.bias is None else choose(self.bias))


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

    def ready(self) -> "Fp8Linear":
        return self

    def outputs(self, choose: Choose) -> "Fp8Linear":
        values, scales = self.weight
        return Fp8Linear(Fp8Rows(choose(values.view(torch.uint8)).view(FP8), choose(scales)), self.gives)


@dataclass(frozen=True)
class StoredLinear:
    """A layer whose weights stay as their file has them, perhaps quantised, to save memory.

    Each call unpacks them and joins them into one matrix.
    """

    weights: tuple[Weight, ...]
    dtype: torch.dtype
    quantise: Callable[[Tensor], Fp8Rows] | None  # for FP8 arithmetic

    @property
    def takes(self) -> torch.dtype:
        return FP8 if self.quantise else self.dtype

    def __call__(self, x: Rows) -> Tensor:
        return self.ready()(x)

    def ready(self) -> Linear | Fp8Linear:
        if self.quantise and len(self.weights) == 1 and (rows := _own_fp8(self.weights[0])):
            return Fp8Linear(rows, self.dtype)
        matrices = [unpacked(weight, self.dtype) for weight in self.weights]
        matrix = torch.cat(matrices) if len(matrices) > 1 else matrices[0]
        return Fp8Linear(self.quantise(matrix), self.dtype) if self.quantise else Linear(matrix)

    def outputs(self, choose: Choose) -> Linear | Fp8Linear:
        return self.ready().outputs(choose)

    def resting(self) -> "Layer":
        """The form to keep between calls: this one if its packed weights are smaller, else the unpacked one."""
        small = all(isinstance(weight, Packed) and weight.is_small(self.takes.itemsize) for weight in self.weights)
        return self if small else self.ready()


def _own_fp8(weight: Weight) -> Fp8Rows | None:
    """A file's FP8 values as they are. Quantising them again, row by row, would round them twice."""
    if not isinstance(weight, Packed) or weight.parts.keys() != {"values", "scale"}:
        return None
    values, scale = weight.parts["values"], weight.parts["scale"]
    if values.dtype != FP8 or weight.encoding.rotation:
        return None
    scales = scale.float().view(-1, 1).expand(len(values), 1).contiguous()
    return Fp8Rows(pick(values.view(torch.uint8), weight.runs).view(FP8), pick(scales, weight.runs))
