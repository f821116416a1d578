"""Read the DiT's layers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.packed import join
from h3.checkpoint.result_cache import ResultCache
from h3.checkpoint.tensors import Tensors, move, upload
from h3.kernels import lora
from h3.kernels.block import BlockKernels
from h3.kernels.product import Product
from h3.models.dit.adapted import Adapted, AdaptedEnd
from h3.models.dit.linear import Layer, Linear, StoredLinear
from h3.models.dit.names import BLOCK_LAYERS, block_shapes

End = Callable[[Tensor], Tensor]  # a layer outside the blocks


@dataclass(frozen=True)
class Block:
    """A block without its AdaLN projection, which is tabulated instead."""

    norm1: Tensor
    qkv: Layer
    qk_gains: Tensor  # (2, head_dim)
    out: Layer
    norm2: Tensor
    up: Layer  # value, then gate
    down: Layer


@dataclass(frozen=True)
class Loader:
    tensors: Tensors
    device: torch.device
    dtype: torch.dtype
    kernels: BlockKernels
    adapters: Adapters = field(default_factory=Adapters)
    pruned: bool = False
    time_embedder: Tensors | None = None  # an unpruned DiT's, for full-width AdaLN LoRAs on a pruned one
    results: ResultCache = field(default_factory=ResultCache)  # of these weights with these LoRAs

    def tensor(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        return upload(self.tensors.read(name), self.device, dtype or self.dtype)

    def linear(self, name: str, dtype: torch.dtype | None = None) -> End:
        """A layer with a bias, outside the blocks."""
        weight, bias = self.tensor(f"{name}.weight", dtype), self.tensor(f"{name}.bias", dtype)
        change = self.adapters.low_rank([name], (len(weight), weight.shape[1]), self.device, torch.float32)
        gain = self.adapters.bias(name, self.device)
        if change is None and gain is None:
            return Linear(weight, bias)
        return AdaptedEnd(Linear(weight), change, bias.float() if gain is None else bias + gain)

    def block(self, prefix: str, *, product: Product | None = None, mapped: bool = False) -> Block:
        """A block without LoRAs. If `mapped`, its matrices stay in their memory-mapped file, off the device."""

        def gain(name: str) -> Tensor:
            return self.tensor(f"{prefix}{name}.weight")

        def layer(role: str) -> Layer:
            weights = join([self.tensors.read(f"{prefix}{name}.weight") for name in BLOCK_LAYERS[role]])
            gated = role == "up" and product is not None and product.fused
            stored = StoredLinear(weights, self.dtype, product, self.kernels.quantise, gated)
            return stored if mapped else replace(stored, weights=tuple(move(w, self.device) for w in weights)).resting()

        gains = torch.stack([gain(f"attn.norm_{x}") for x in "qk"])
        layers = {role: layer(role) for role in BLOCK_LAYERS}
        return Block(norm1=gain("norm1"), qk_gains=gains, norm2=gain("norm2"), **layers)

    def adapt(self, block: Block, prefix: str, config: DitConfig, home: torch.device) -> Block:
        """`block` with the LoRAs, whose tensors go to `home`. It shares the rest."""
        layers = {}
        for role, names in BLOCK_LAYERS.items():
            rows, columns = block_shapes(config)[f"{names[0]}.weight"]
            if change := self.adapters.low_rank([prefix + n for n in names], (rows, columns), self.device, self.dtype):
                base: Layer = getattr(block, role)
                down: Layer = StoredLinear((change.down,), self.dtype, base.product, self.kernels.quantise)
                down, windows = down.outputs(lambda tensor: tensor.to(home)), change.windows(len(names))
                layers[role] = Adapted(base, down, change.up.to(home), windows, self._add_product())
        return replace(block, **layers)  # type: ignore[arg-type]

    def _add_product(self) -> Callable[[Tensor, Tensor, Tensor], None]:
        if self.kernels.name != "triton":
            return lora.add_product
        from h3.kernels.lora import fused_product

        return fused_product.add_product
