"""The video VAE's decoder, a ViT, run on a batch of tiles."""

import math

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from h3.checkpoint.tensors import Tensors, upload
from h3.kernels.block import BlockKernels, Rope
from h3.models.encoders.decoder_blocks import DecoderBlocks
from h3.models.encoders.vae_shapes import VideoVaeConfig


class TileDecoder:
    """Products run in `dtype`, and those of the blocks in INT8 if `bits` is 8. The rest is float32, as in diffusers."""

    def __init__(
        self,
        config: VideoVaeConfig,
        tensors: Tensors,
        kernels: BlockKernels,
        device: torch.device,
        dtype: torch.dtype,
        bits: int = 16,
    ) -> None:
        def affine(name: str, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
            weight, bias = (upload(tensors.read(f"{name}.{part}"), device, dtype) for part in ("weight", "bias"))
            return weight, bias

        self._config, self._dtype = config, dtype
        self._mix = affine("post_quant_conv", torch.float32)
        self._embed = affine("decoder.proj_in", torch.float32)
        registers = upload(tensors.read("decoder.register_tokens"), device, torch.float32)[0]
        self._extra = torch.cat([registers, registers.new_zeros(1, registers.shape[1])])  # and a blank class token
        self._blocks = DecoderBlocks(config, tensors, kernels, device, dtype, bits)
        self._norm = affine("decoder.norm_out", torch.float32)
        self._head = affine("decoder.proj_out", dtype)

    def __call__(self, latents: Tensor) -> Tensor:
        """float32 (tiles, channels, t, h, w) to ImageNet-normalised pixels (tiles, 3, 4t, 16h, 16w)."""
        config = self._config
        tiles, _, *grid = latents.shape
        x = linear(linear(latents.flatten(2).mT, self._mix[0].flatten(1), self._mix[1]), *self._embed)
        x = torch.cat([x, self._extra.expand(tiles, -1, -1)], dim=1)
        self._blocks(x.flatten(0, 1), self._rope(grid, x.device))
        x = layer_norm(x, x.shape[-1:], *self._norm, config.decoder_norm_eps)[:, : math.prod(grid)].to(self._dtype)
        frames, side = config.pace, config.scale
        pixels = linear(x, *self._head).view(tiles, *grid, -1, frames, side, side).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return pixels.reshape(tiles, -1, grid[0] * frames, grid[1] * side, grid[2] * side)

    def _rope(self, grid: list[int], device: torch.device) -> Rope:
        """Each axis of a tile spans -1 to 1, whatever its length. The extra tokens sit at 0."""
        head_dim = self._config.decoder_attention_head_dim
        count = int(head_dim * self._config.decoder_rope_dim_ratio) // 6
        frequencies = self._config.decoder_rope_theta ** -(torch.arange(count, device=device) / count)
        centres = torch.cartesian_prod(*((2 * torch.arange(n, device=device) + 1) / n - 1 for n in grid))
        positions = torch.cat([centres, centres.new_zeros(len(self._extra), 3)])
        return Rope.from_angles((2 * math.pi * positions[:, :, None] * frequencies).flatten(1), head_dim)
