"""Linear layers. A layer's `takes` is the dtype of its input, which the kernel before it is asked to write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from h3.checkpoint.packed import Packed, Weight
from h3.checkpoint.tensors import unpacked
from h3.kernels.block import Rows, ScaledRows
from h3.kernels.block.operands import rotation_group
from h3.kernels.product import Product

Choose = Callable[[Tensor], Tensor]  # from a tensor with a row for each output, some of those rows


class Layer(Protocol):
    @property
    def takes(self) -> torch.dtype: ...

    @property
    def product(self) -> Product | None:
        """None unless it multiplies in 8 bits."""

    @property
    def gated(self) -> bool:
        """Whether it gives SwiGLU of its outputs, in place of them."""

    def __call__(self, x: Rows, **fused: Any) -> Tensor:
        """`fused` are further arguments of `product.multiply`, for a product that takes them."""

    def ready(self) -> "Layer":
        """With its weights unpacked, for several calls in a row."""

    def outputs(self, choose: Choose) -> "Layer":
        """A layer that gives only some of this one's outputs."""


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # (out, in)
    bias: Tensor | None = None
    gated = False
    product = None

    @property
    def takes(self) -> torch.dtype:
        return self.weight.dtype

    def __call__(self, x: Rows, **fused: Any) -> Tensor:
        assert isinstance(x, Tensor) and not fused
        return torch.nn.functional.linear(x, self.weight, self.bias)

    def ready(self) -> "Linear":
        return self

    def outputs(self, choose: Choose) -> "Linear":
        return Linear(choose(self.weight), None if self.bias is None else choose(self.bias))


@dataclass(frozen=True)
class QuantisedLinear:
    """In 8 bits, with one scale for each output channel of the weight, and one for each row of the input."""

    weight: ScaledRows
    gives: torch.dtype
    product: Product
    gated: bool = False  # only with a fused product

    @property
    def takes(self) -> torch.dtype:
        return self.product.takes

    def __call__(self, x: Rows, **fused: Any) -> Tensor:
        assert isinstance(x, ScaledRows)
        return self.product.multiply(x, self.weight, self.gives, **fused, **{"gated": True} if self.gated else {})

    def ready(self) -> "QuantisedLinear":
        return self

    def outputs(self, choose: Choose) -> "QuantisedLinear":
        values, scales = self.weight
        return replace(self, weight=ScaledRows(choose(values.view(torch.uint8)).view(self.takes), choose(scales)))


@dataclass(frozen=True)
class StoredLinear:
    """A layer whose weights stay as their file has them, perhaps quantised, to save memory.

    Each call unpacks them and joins them into one matrix.
    """

    weights: tuple[Weight, ...]
    dtype: torch.dtype
    product: Product | None  # for 8-bit arithmetic
    quantise: Callable[..., Any]
    gated: bool = False

    @property
    def takes(self) -> torch.dtype:
        return self.product.takes if self.product else self.dtype

    def __call__(self, x: Rows, **fused: Any) -> Tensor:
        return self.ready()(x, **fused)

    def ready(self) -> Linear | QuantisedLinear:
        if not self.product:
            return Linear(self._matrix())
        rows = self._own_rows() or self.quantise(self._matrix(), self.takes)
        return QuantisedLinear(rows, self.dtype, self.product, self.gated)

    def outputs(self, choose: Choose) -> Linear | QuantisedLinear:
        return self.ready().outputs(choose)

    def resting(self) -> "Layer":
        """The form to keep between calls: this one if its packed weights are smaller, else the unpacked one."""
        small = all(isinstance(weight, Packed) and weight.is_small(self.takes.itemsize) for weight in self.weights)
        return self if small else self.ready()

    def _matrix(self) -> Tensor:
        return _stacked([unpacked(weight, self.dtype) for weight in self.weights])

    def _own_rows(self) -> ScaledRows | None:
        """The file's 8-bit values, if the product can take them as they are. Quantising again would round twice."""
        fitting = [w for w in self.weights if isinstance(w, Packed) and _fits(w, self.takes)]
        if len(fitting) < len(self.weights):
            return None
        values, scales = zip(*(weight.eight_bits() for weight in fitting), strict=True)
        return ScaledRows(_stacked(values).view(self.takes), _stacked(scales))


def _fits(weight: Packed, takes: torch.dtype) -> bool:
    if weight.encoding.kind not in ("scaled", "w6a8") or "columns" in weight.parts:
        return False
    rotation = rotation_group(weight.encoding.shape[1]) if takes == torch.int8 else 0
    return (weight.parts["values"].dtype, weight.encoding.rotation) == (takes, rotation)


def _stacked(matrices: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(matrices)) if len(matrices) > 1 else matrices[0]
