"""The video VAE's decoder, a ViT, run on a batch of tiles with the DiT's fused kernels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from h3.attention import batched_attention
from h3.checkpoint.packed import Weight
from h3.checkpoint.tensors import Tensors, hold, unpacked, upload
from h3.kernels.block import BlockKernels, Residual, Rope, Rows

Affine = tuple[Tensor, Tensor]  # weight, bias
Held = tuple[Weight, Tensor]  # weight, bias; a quantised weight stays packed until it is used


@dataclass(frozen=True)
class _Block:
    norm1: Tensor
    qkv: Held
    out: Held
    gate1: Tensor  # (1, width)
    norm2: Tensor
    up: Held
    down: Held
    gate2: Tensor


class TileDecoder:
    """Products run in `dtype`. The residual stream, the norms and the gates stay float32, as in diffusers."""

    def __init__(
        self,
        config: Mapping[str, Any],
        tensors: Tensors,
        kernels: BlockKernels,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def read(name: str, dtype: torch.dtype = torch.float32) -> Tensor:
            return upload(tensors.read(name), device, dtype)

        def affine(name: str, dtype: torch.dtype = dtype) -> Affine:
            return read(f"{name}.weight", dtype), read(f"{name}.bias", dtype)

        def held(*names: str) -> Held:
            weight = hold([tensors.read(f"{name}.weight") for name in names], device, dtype)
            return weight, torch.cat([read(f"{name}.bias", dtype) for name in names])

        def block(prefix: str) -> _Block:
            return _Block(
                norm1=read(f"{prefix}.norm1.weight"),
                qkv=held(*(f"{prefix}.attn.to_{x}" for x in "qkv")),
                out=held(f"{prefix}.attn.to_out.0"),
                gate1=read(f"{prefix}.scale1")[None],
                norm2=read(f"{prefix}.norm2.weight"),
                up=held(f"{prefix}.ff.net.0.proj"),
                down=held(f"{prefix}.ff.net.2"),
                gate2=read(f"{prefix}.scale2")[None],
            )

        self._config, self._kernels, self._dtype = config, kernels, dtype
        self._attend = _choose_attention(config["decoder_attention_head_dim"], kernels, device, dtype)
        self._mix = affine("post_quant_conv", dtype=torch.float32)
        self._embed = affine("decoder.proj_in", dtype=torch.float32)
        registers = read("decoder.register_tokens")[0]
        self._extra = torch.cat([registers, registers.new_zeros(1, registers.shape[1])])  # and a blank class token
        self._blocks = [block(f"decoder.transformer_blocks.{n}") for n in range(config["decoder_num_layers"])]
        self._norm = affine("decoder.norm_out", dtype=torch.float32)
        self._head = affine("decoder.proj_out")

    def __call__(self, latents: Tensor) -> Tensor:
        """float32 (tiles, channels, t, h, w) to ImageNet-normalised pixels (tiles, 3, 4t, 16h, 16w)."""
        config, kernels, dtype = self._config, self._kernels, self._dtype
        tiles, _, *grid = latents.shape
        heads, eps = config["decoder_num_attention_heads"], config["decoder_norm_eps"]
        cells = linear(linear(latents.flatten(2).mT, self._mix[0].flatten(1), self._mix[1]), *self._embed)
        x = torch.cat([cells, self._extra.expand(tiles, -1, -1)], dim=1).flatten(0, 1)
        rope = self._rope(grid, x.device)

        pending = None
        for block in self._blocks:
            qkv = _affine(kernels.add_norm(x, pending, block.norm1, None, None, eps, dtype), *block.qkv)
            qkv = qkv.view(len(x), 3, heads, -1)
            qk = torch.empty_like(qkv[:, :2])
            kernels.norm_rope(qkv, None, rope, eps, qk)
            mixed = self._attend(*(part.unflatten(0, (tiles, -1)) for part in (*qk.unbind(1), qkv[:, 2])))
            pending = Residual(_affine(mixed.reshape(x.shape), *block.out), block.gate1)
            wide = _affine(kernels.add_norm(x, pending, block.norm2, None, None, eps, dtype), *block.up)
            pending = Residual(_affine(kernels.swiglu(wide, dtype), *block.down), block.gate2)
        if pending:
            x.addcmul_(*pending)

        x = x.unflatten(0, (tiles, -1))[:, : math.prod(grid)]
        patches = linear(layer_norm(x, x.shape[-1:], *self._norm, eps).to(dtype), *self._head)
        frames, side = (math.prod(config[f"{axis}_downsample_factors"]) for axis in ("temporal", "spatial"))
        pixels = patches.view(tiles, *grid, -1, frames, side, side).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return pixels.reshape(tiles, -1, grid[0] * frames, grid[1] * side, grid[2] * side)

    def _rope(self, grid: list[int], device: torch.device) -> Rope:
        """Each axis of a tile spans -1 to 1, whatever its length. The extra tokens sit at 0."""
        head_dim = self._config["decoder_attention_head_dim"]
        count = int(head_dim * self._config["decoder_rope_dim_ratio"]) // 6
        frequencies = self._config["decoder_rope_theta"] ** -(torch.arange(count, device=device) / count)
        centres = torch.cartesian_prod(*((2 * torch.arange(n, device=device) + 1) / n - 1 for n in grid))
        positions = torch.cat([centres, centres.new_zeros(len(self._extra), 3)])
        return Rope.from_angles((2 * math.pi * positions[:, :, None] * frequencies).flatten(1), head_dim)


def _choose_attention(
    head_dim: int, kernels: BlockKernels, device: torch.device, dtype: torch.dtype
) -> Callable[..., Tensor]:
    if kernels.name == "triton" and dtype == torch.float16 and torch.cuda.get_device_capability(device) == (9, 0):
        from h3.kernels.tile_attention import HEAD_DIM, tile_attention

        if head_dim == HEAD_DIM:
            return tile_attention
    return batched_attention


def _affine(x: Rows, weight: Weight, bias: Tensor) -> Tensor:
    assert isinstance(x, Tensor)
    return linear(x, unpacked(weight, x.dtype), bias)
