"""Read the DiT's layers onto the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from h3.dit.linear import Fp8Linear, Linear
from h3.kernels.block import Kernels
from h3.weights.tensors import Tensors, upload


@dataclass(frozen=True)
class Block:
    """A block without its AdaLN projection, which is tabulated instead."""

    norm1: Tensor
    qkv: Linear | Fp8Linear
    qk_gains: Tensor  # (2, head_dim)
    out: Linear | Fp8Linear
    norm2: Tensor
    up: Linear | Fp8Linear  # value, then gate
    down: Linear | Fp8Linear


@dataclass(frozen=True)
class Loader:
    tensors: Tensors
    device: torch.device
    dtype: torch.dtype
    kernels: Kernels

    def tensor(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        return upload(self.tensors.read(name), self.device, dtype or self.dtype)

    def linear(self, name: str, dtype: torch.dtype | None = None) -> Linear:
        """A layer with a bias, outside the blocks."""
        return Linear(self.tensor(f"{name}.weight", dtype), self.tensor(f"{name}.bias", dtype))

    def block(self, prefix: str, *, fp8: bool = False) -> Block:
        def weight(name: str) -> Tensor:
            return self.tensor(f"{prefix}{name}.weight")

        def linear(matrix: Tensor) -> Linear | Fp8Linear:
            return Fp8Linear(self.kernels.quantise(matrix), self.dtype) if fp8 else Linear(matrix)

        return Block(
            norm1=weight("norm1"),
            qkv=linear(torch.cat([weight(f"attn.to_{x}") for x in "qkv"])),
            qk_gains=torch.stack([weight(f"attn.norm_{x}") for x in "qk"]),
            out=linear(weight("attn.to_out.0")),
            norm2=weight("norm2"),
            up=linear(weight("ff.net.0.proj")),
            down=linear(weight("ff.net.2")),
        )
