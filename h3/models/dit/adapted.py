"""Layers with LoRAs. Nothing is merged: a small change to a weight would round away, and could not be taken back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from h3.checkpoint.loras.adapters import LowRank
from h3.kernels.block import Rows
from h3.kernels.product import Product
from h3.kernels.product.lora_term import LoraTerm
from h3.models.dit.linear import Choose, Layer, Linear

_OUTPUTS_AT_ONCE = 8192


@dataclass(frozen=True)
class Adapted:
    """One of a block's linear layers with its LoRAs: base(x) + down(x) @ up.T."""

    base: Layer
    down: Layer  # from the layer's input to (rows, rank); its input has the same dtype as `base`'s
    up: Tensor  # (out, rank)
    windows: tuple[slice, ...]  # as in LoraTerm
    add_product: Callable[[Tensor, Tensor, Tensor], None]

    @property
    def takes(self) -> torch.dtype:
        return self.base.takes

    @property
    def product(self) -> Product | None:
        return self.base.product

    @property
    def gated(self) -> bool:
        return self.base.gated

    def __call__(self, x: Rows, **fused: Any) -> Tensor:
        low = self.down(x)
        if self.product and self.product.fused:
            return self.base(x, lora=LoraTerm(low, self.up, self.windows), **fused)
        out, parts = self.base(x), len(self.windows)
        for columns, up, window in zip(out.chunk(parts, dim=1), self.up.chunk(parts), self.windows, strict=True):
            self.add_product(columns, low[:, window], up[:, window])
        return out

    def ready(self) -> "Adapted":
        return replace(self, base=self.base.ready())

    def outputs(self, choose: Choose) -> "Adapted":
        return replace(self, base=self.base.outputs(choose), up=choose(self.up))


@dataclass(frozen=True)
class AdaptedEnd:
    """A layer with a bias, outside the blocks. These see few rows or are float32 anyway, so all is done in float32."""

    base: Linear
    change: LowRank | None
    bias: Tensor  # float32, with the LoRAs' changes to it

    def __call__(self, x: Tensor) -> Tensor:
        wide = x.float()
        out = torch.cat([wide @ weight.float().T for weight in self.base.weight.split(_OUTPUTS_AT_ONCE)], dim=-1)
        if self.change:
            out.flatten(0, -2).addmm_(wide.flatten(0, -2) @ self.change.down.T, self.change.up.T)
        return out.add_(self.bias).to(x.dtype)
