"""The two VAEs' configs, and the tensors that follow from them, under diffusers' names. No torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from h3.checkpoint.wanted import Shapes
from h3.errors import CheckpointError

LOW_PASS_TAPS = 12  # of the filters round each activation of the audio decoder


@dataclass(frozen=True)
class _Config:
    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{entry.name: config[entry.name] for entry in fields(cls) if entry.name in config})


@dataclass(frozen=True)
class VideoVaeConfig(_Config):
    """The keys of vae/config.json. The defaults are the released model's sizes."""

    latent_channels: int = 24
    block_out_channels: Sequence[int] = (128, 256, 256, 512, 512, 1024)
    layers_per_block: int = 2
    spatial_downsample_factors: Sequence[int] = (2, 2, 2, 2, 1, 1)
    temporal_downsample_factors: Sequence[int] = (1, 2, 2, 1, 1, 1)
    norm_num_groups: int = 32
    norm_eps: float = 1e-6
    spatial_padding_mode: str = "reflect"
    decoder_num_layers: int = 36
    decoder_num_attention_heads: int = 32
    decoder_attention_head_dim: int = 64
    decoder_num_register_tokens: int = 4
    decoder_ffn_mult: int = 4
    decoder_rope_theta: float = 100.0
    decoder_rope_dim_ratio: float = 0.75
    decoder_norm_eps: float = 1e-5
    clip_length: int = 17
    token_drop: int = 3
    latents_mean: Sequence[float] = (0.0,) * 24
    latents_std: Sequence[float] = (1.0,) * 24

    def __post_init__(self) -> None:
        if self.spatial_padding_mode != "reflect":
            raise CheckpointError(f"The video VAE's config asks for {self.spatial_padding_mode} padding, not reflect.")

    @property
    def scale(self) -> int:
        """Pixels along a side of one latent cell."""
        return math.prod(self.spatial_downsample_factors)

    @property
    def pace(self) -> int:
        """Frames in one latent frame."""
        return math.prod(self.temporal_downsample_factors)

    @property
    def width(self) -> int:
        return self.decoder_num_attention_heads * self.decoder_attention_head_dim

    def precise_blocks(self, bits: int) -> int:
        """How many of the decoder's blocks, from the first, stay out of INT8. An early error is the largest share of
        the residual stream: on random weights, keeping 2 of the 36 gains 1.6 dB."""
        return round(self.decoder_num_layers / 18) if bits == 8 else self.decoder_num_layers

    @property
    def encoder_shapes(self) -> Shapes:
        cube, point, moments = (3, 3, 3), (1, 1, 1), 2 * self.latent_channels
        before = self.block_out_channels[0]
        shapes = _layer("encoder.conv_in", before, 3, *cube)
        for level, width in enumerate(self.block_out_channels):
            for number in range(self.layers_per_block):
                name = f"encoder.down_blocks.{level}.resnets.{number}"
                shapes |= _layer(f"{name}.norm1", before) | _layer(f"{name}.conv1", width, before, *cube)
                shapes |= _layer(f"{name}.norm2", width) | _layer(f"{name}.conv2", width, width, *cube)
                shapes |= _layer(f"{name}.conv_shortcut", width, before, *point) if width != before else {}
                before = width
            if self.spatial_downsample_factors[level] * self.temporal_downsample_factors[level] > 1:
                shapes |= _layer(f"encoder.down_blocks.{level}.downsamplers.0.conv", width, width, *cube)
        shapes |= _layer("encoder.norm_out", before) | _layer("encoder.conv_out", moments, before, *cube)
        return shapes | _layer("quant_conv", moments, moments, *point)

    @property
    def decoder_shapes(self) -> Shapes:
        width, wide, channels = self.width, self.width * self.decoder_ffn_mult, self.latent_channels
        shapes = _layer("post_quant_conv", channels, channels, 1, 1, 1)
        shapes["decoder.register_tokens"] = (1, self.decoder_num_register_tokens, width)
        shapes |= _layer("decoder.proj_in", width, channels)
        for number in range(self.decoder_num_layers):
            name = f"decoder.transformer_blocks.{number}"
            shapes |= {f"{name}.{part}": (width,) for part in ("scale1", "scale2", "norm1.weight", "norm2.weight")}
            for part in ("to_q", "to_k", "to_v", "to_out.0"):
                shapes |= _layer(f"{name}.attn.{part}", width, width)
            shapes |= _layer(f"{name}.ff.net.0.proj", 2 * wide, width) | _layer(f"{name}.ff.net.2", width, wide)
        patch = 3 * self.pace * self.scale**2
        return shapes | _layer("decoder.norm_out", width) | _layer("decoder.proj_out", patch, width)


@dataclass(frozen=True)
class AudioVaeConfig(_Config):
    """The keys of audio_vae/config.json. The defaults are the released model's sizes."""

    encoder_dim: int = 64
    encoder_rates: Sequence[int] = (2, 4, 4, 5, 5)
    latent_dim: int = 2048
    latent_channels: int = 32
    num_attention_heads: int = 8
    decoder_dim: int = 1024
    decoder_rates: Sequence[int] = (5, 5, 2, 2, 2, 2, 2)
    decoder_kernel_sizes: Sequence[int] = (9, 9, 4, 4, 4, 4, 4)
    resblock_kernel_sizes: Sequence[int] = (3, 7, 11)
    resblock_dilation_sizes: Sequence[Sequence[int]] = ((1, 3, 5),) * 3
    latents_mean: Sequence[float] = (0.0,) * 32
    latents_std: Sequence[float] = (1.0,) * 32

    @property
    def encoder_shapes(self) -> Shapes:
        width, trunk, channels = self.encoder_dim, self.latent_dim, self.latent_channels
        shapes = _normed("encoder.block.0", width, 1, 7)
        for level, rate in enumerate(self.encoder_rates, 1):
            name = f"encoder.block.{level}.block"
            for unit in (f"{name}.{number}.block" for number in range(3)):
                shapes |= {f"{unit}.0.alpha": (1, width, 1)} | _normed(f"{unit}.1", width, width, 7)
                shapes |= {f"{unit}.2.alpha": (1, width, 1)} | _normed(f"{unit}.3", width, width, 1)
            shapes |= {f"{name}.3.alpha": (1, width, 1)} | _normed(f"{name}.4", 2 * width, width, 2 * rate)
            width *= 2
        last = len(self.encoder_rates) + 1
        shapes[f"encoder.block.{last}.alpha"] = (1, width, 1)
        shapes |= _normed(f"encoder.block.{last + 1}", trunk, width, 3)
        shapes |= {f"pre_block.attn.{name}_bias": (trunk,) for name in ("q", "v", "zero_k")}
        shapes["pre_block.attn.qkv.weight"] = (3 * trunk, trunk)
        for name, shape in {
            "pre_block.norm1": (trunk,),
            "pre_block.attn.proj": (channels, channels),
            "pre_block.proj": (channels, trunk),
            "pre_block.norm3": (trunk,),
            "pre_block.norm2": (channels,),
            "pre_block.mlp.norm": (channels,),
            "pre_block.mlp.w0": (2 * channels, channels),
            "pre_block.mlp.w1": (2 * channels, channels),
            "pre_block.mlp.w2": (channels, 2 * channels),
            "mean_proj": (channels, channels, 1),
            "logs_proj": (channels, channels, 1),
        }.items():
            shapes |= _layer(name, *shape)
        return shapes

    @property
    def decoder_shapes(self) -> Shapes:
        width, kinds = self.decoder_dim, len(self.resblock_kernel_sizes)
        shapes = _layer("dec_in_proj", self.latent_dim, self.latent_channels, 1)
        shapes |= _normed("decoder.conv_pre", width, self.latent_dim, 7)
        for level, taps in enumerate(self.decoder_kernel_sizes):
            # A transposed convolution has its inputs first.
            shapes |= _normed(f"decoder.ups.{level}.0", width, width := width // 2, taps)
            shapes[f"decoder.ups.{level}.0.bias"] = (width,)
            for kind, size in enumerate(self.resblock_kernel_sizes):
                name = f"decoder.resblocks.{level * kinds + kind}"
                for number in range(2 * len(self.resblock_dilation_sizes[kind])):
                    shapes |= _activation(f"{name}.activations.{number}", width)
                    shapes |= _normed(f"{name}.convs{1 + number % 2}.{number // 2}", width, width, size)
        shapes |= _activation("decoder.activation_post", width) | _normed("decoder.conv_post", 1, width, 7)
        del shapes["decoder.conv_post.bias"]
        return shapes


def _layer(name: str, *shape: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _normed(name: str, *shape: int) -> dict[str, tuple[int, ...]]:
    """A convolution under weight norm, which stores a length and a direction."""
    return {f"{name}.bias": shape[:1], f"{name}.weight_g": (shape[0], 1, 1), f"{name}.weight_v": shape}


def _activation(name: str, width: int) -> dict[str, tuple[int, ...]]:
    filters: dict[str, tuple[int, ...]] = {
        f"{name}.{part}.filter": (1, 1, LOW_PASS_TAPS) for part in ("upsample", "downsample.lowpass")
    }
    return filters | {f"{name}.act.alpha": (width,), f"{name}.act.beta": (width,)}
