"""The transformer blocks of the video decoder. The residual stream, the norms and the gates are float32."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from h3.attention import batched_attention
from h3.checkpoint.packed import Weight
from h3.checkpoint.tensors import Tensors, hold, unpacked, upload
from h3.kernels.block import BlockKernels, Residual, Rope, Rows, ScaledRows
from h3.kernels.product import choose_product
from h3.models.encoders.vae_shapes import VideoVaeConfig

_Held = tuple[Weight | ScaledRows, Tensor]  # weight, bias; a file's quantised weight stays packed until it is used


@dataclass(frozen=True)
class _Block:
    takes: torch.dtype  # of its products' operands
    norm1: Tensor
    qkv: _Held
    out: _Held
    gate1: Tensor  # (1, width)
    norm2: Tensor
    up: _Held
    down: _Held
    gate2: Tensor


class DecoderBlocks:
    """Products run in `dtype`, or, after the first few blocks, in INT8 if `bits` is 8."""

    def __init__(
        self,
        config: VideoVaeConfig,
        tensors: Tensors,
        kernels: BlockKernels,
        device: torch.device,
        dtype: torch.dtype,
        bits: int,
    ) -> None:
        self._config, self._kernels, self._dtype = config, kernels, dtype
        released_heads = (config.decoder_attention_head_dim, config.decoder_rope_dim_ratio) == (64, 0.75)
        half = kernels.name == "triton" and dtype == torch.float16
        self._fused = half and kernels.hopper and released_heads and config.width % 256 == 0
        self._int8 = choose_product("int8" if bits == 8 else "plain", kernels)

        def read(name: str) -> Tensor:
            return upload(tensors.read(name), device, torch.float32)

        def block(prefix: str, takes: torch.dtype) -> _Block:
            def held(*names: str) -> _Held:
                weight = hold([tensors.read(f"{name}.weight") for name in names], device, dtype)
                bias = torch.cat([read(f"{name}.bias") for name in names])
                return weight if takes == dtype else kernels.quantise(unpacked(weight, dtype), takes), bias

            return _Block(
                takes=takes,
                norm1=read(f"{prefix}.norm1.weight"),
                qkv=held(*(f"{prefix}.attn.to_{x}" for x in "qkv")),
                out=held(f"{prefix}.attn.to_out.0"),
                gate1=read(f"{prefix}.scale1")[None],
                norm2=read(f"{prefix}.norm2.weight"),
                up=held(f"{prefix}.ff.net.0.proj"),
                down=held(f"{prefix}.ff.net.2"),
                gate2=read(f"{prefix}.scale2")[None],
            )

        precise = config.precise_blocks(bits)
        self._blocks = [
            block(f"decoder.transformer_blocks.{number}", dtype if number < precise else torch.int8)
            for number in range(config.decoder_num_layers)
        ]

    def __call__(self, x: Tensor, rope: Rope) -> None:
        """Update `x`, (tiles * rows, width), in place. `rope` has the rows of one tile."""
        (self._run_fused if self._fused else self._run)(x, rope)

    def _run(self, x: Tensor, rope: Rope) -> None:
        kernels, config, pending = self._kernels, self._config, None
        for block in self._blocks:
            qkv = self._product(self._norm(x, pending, block.norm1, block.takes), block.qkv)
            qkv = qkv.view(len(x), 3, config.decoder_num_attention_heads, -1)
            qk = torch.empty_like(qkv[:, :2])
            kernels.norm_rope(qkv, None, rope, config.decoder_norm_eps, qk)
            by_tile = (part.unflatten(0, (-1, len(rope.cos))) for part in (*qk.unbind(1), qkv[:, 2]))
            mixed = batched_attention(*by_tile).reshape(x.shape)
            pending = Residual(self._product(kernels.quantise(mixed, block.takes), block.out), block.gate1)
            wide = kernels.swiglu(
                self._product(self._norm(x, pending, block.norm2, block.takes), block.up), block.takes
            )
            pending = Residual(self._product(wide, block.down), block.gate2)
        if pending:
            x.addcmul_(*pending)

    def _run_fused(self, x: Tensor, rope: Rope) -> None:
        """The same on Hopper, with each product's kernel also doing what follows it."""
        from h3.kernels.vae.hopper_products import add_gated_product, qkv_product, swiglu_product
        from h3.kernels.vae.hopper_tile_attention import attend_in_tiles

        kernels, config = self._kernels, self._config
        for block in self._blocks:
            qkv = qkv_product(
                self._norm(x, None, block.norm1, block.takes), *self._open(block.qkv), rope, config.decoder_norm_eps
            )
            mixed = attend_in_tiles(qkv, len(rope.cos))
            add_gated_product(x, kernels.quantise(mixed, block.takes), *self._open(block.out), block.gate1)
            wide = swiglu_product(self._norm(x, None, block.norm2, block.takes), *self._open(block.up))
            add_gated_product(x, kernels.quantise(wide, block.takes), *self._open(block.down), block.gate2)

    def _norm(self, x: Tensor, pending: Residual | None, gain: Tensor, takes: torch.dtype) -> Rows:
        """Add what is pending to `x`, and return its RMS norm as a product takes it."""
        return self._kernels.add_norm(x, pending, gain, None, None, self._config.decoder_norm_eps, takes)

    def _open(self, layer: _Held) -> tuple[Rows, Tensor]:
        weight, bias = layer
        return weight if isinstance(weight, ScaledRows) else unpacked(weight, self._dtype), bias

    def _product(self, x: Rows, layer: _Held) -> Tensor:
        weight, bias = self._open(layer)
        if self._int8 and isinstance(weight, ScaledRows):
            return self._int8.multiply(x, weight, self._dtype).add_(bias.to(self._dtype))
        assert isinstance(x, Tensor) and isinstance(weight, Tensor)
        return linear(x, weight, bias.to(self._dtype))
