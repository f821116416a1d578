"""The video VAE's encoder, a causal 3D CNN, run on a batch of tiles. Activations are (tiles, T, H, W, channels)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv3d, group_norm, linear, pad, silu

from h3.checkpoint.tensors import Tensors, upload
from h3.kernels.block import BlockKernels
from h3.models.encoders.vae_shapes import VideoVaeConfig

_ALIGNED = 8  # cuDNN's fast kernels want channels in multiples of this, so the three colours are padded to it


class _Features(NamedTuple):
    values: Tensor
    moments: Tensor | None  # for the next group norm, where a kernel has measured them on the way


class TileEncoder:
    """With the fused kernels it runs in `dtype`, and otherwise in float32.

    On a GPU, diffusers' float32 convolutions round their operands to TF32, which has as many bits as float16.
    """

    def __init__(
        self, config: VideoVaeConfig, tensors: Tensors, kernels: BlockKernels, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._config, self._fused = config, kernels.name == "triton" and dtype == torch.float16
        self.dtype = dtype if self._fused else torch.float32
        self._weights: dict[str, Tensor] = {}
        for name, shape in config.encoder_shapes.items():
            weight = upload(tensors.read(name), device, self.dtype if shape[2:] else torch.float32)
            if shape[2:] == (3, 3, 3):
                weight = weight.movedim(1, -1)
                weight = (pad(weight, (0, _ALIGNED - 3)) if self._fused and shape[1] == 3 else weight).contiguous()
            self._weights[name] = weight

    def __call__(self, pixels: Tensor) -> Tensor:
        """ImageNet-normalised (tiles, T, H, W, 3) to float32 means and log variances (tiles, 2 * channels, t, h, w)."""
        config = self._config
        pixels = (pad(pixels, (0, _ALIGNED - 3)) if self._fused else pixels).to(self.dtype)
        x = self._convolve(_Features(pixels, None), None, "encoder.conv_in")
        strides = zip(config.temporal_downsample_factors, config.spatial_downsample_factors, strict=True)
        for level, (pace, scale) in enumerate(strides):
            for number in range(config.layers_per_block):
                name = f"encoder.down_blocks.{level}.resnets.{number}"
                skip = x.values
                x = self._convolve(x, f"{name}.norm1", f"{name}.conv1")
                if f"{name}.conv_shortcut.weight" in self._weights:
                    skip = self._pointwise(skip, f"{name}.conv_shortcut")
                x = self._convolve(x, f"{name}.norm2", f"{name}.conv2", skip=skip)
                del skip
            if pace * scale > 1:
                x = self._convolve(x, None, f"encoder.down_blocks.{level}.downsamplers.0.conv", (pace, scale, scale))
        x = self._convolve(x, "encoder.norm_out", "encoder.conv_out", groups=1)
        return self._pointwise(x.values.float(), "quant_conv").movedim(-1, 1)

    def _convolve(
        self,
        x: _Features,
        norm: str | None,
        name: str,
        stride: tuple[int, int, int] = (1, 1, 1),
        *,
        skip: Tensor | None = None,
        groups: int | None = None,
    ) -> _Features:
        """The norm with SiLU, the convolution, and then `skip` added. `groups` are those of the next norm."""
        weight, bias = self._layer(name)
        # Two frames of zeros go before a clip, so a lone frame meets only the last third of the kernel.
        still = x.values.shape[1] == 1
        padded = self._prepare(x, norm, lead=0 if still else 2, before=int(stride == (1, 1, 1)))
        if still:
            flat = weight[:, -1].contiguous().movedim(-1, 1)
            out = conv2d(padded[:, 0].movedim(-1, 1), flat, stride=stride[1:])[:, :, None]
        else:
            out = conv3d(padded.movedim(-1, 1), weight.movedim(-1, 1), stride=stride)
        del padded
        out = out.movedim(1, -1).contiguous()
        if not self._fused:
            return _Features(out.add_(bias) if skip is None else out.add_(bias).add_(skip), None)

        from h3.kernels.vae.between_convolutions import add_and_measure

        return _Features(out, add_and_measure(out, bias, skip, groups or self._config.norm_num_groups))

    def _prepare(self, x: _Features, norm: str | None, lead: int, before: int) -> Tensor:
        """As `activate_and_pad`."""
        values, eps = x.values, self._config.norm_eps
        if self._fused:
            from h3.kernels.vae.between_convolutions import activate_and_pad

            operands = (x.moments, *self._layer(norm)) if norm and x.moments is not None else None
            return activate_and_pad(values, operands, eps, lead, before)
        if norm:  # of each frame alone
            frames = values.flatten(0, 1).movedim(-1, 1).contiguous()
            frames = silu(group_norm(frames, self._config.norm_num_groups, *self._layer(norm), eps), inplace=True)
            values = frames.movedim(1, -1).unflatten(0, values.shape[:2])
        tiles, count, height, width, channels = values.shape
        out = values.new_zeros(tiles, lead + count, before + height + 1, before + width + 1, channels)
        out[:, lead:, before:-1, before:-1] = values
        for lines in (out.movedim(2, 0), out.movedim(3, 0)):
            lines[:before], lines[-1] = lines[2 : 2 + before], lines[-3]
        return out

    def _pointwise(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self._layer(name)
        return linear(x, weight.flatten(1).to(x.dtype), bias.to(x.dtype))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
