"""The audio VAE's two networks, as functions of their float32 weights. Each channel of sound passes alone."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from h3.checkpoint.tensors import Shapes, Tensors, upload
from h3.models.encoders.vae_shapes import LOW_PASS_TAPS, AudioVaeConfig

Weights = Mapping[str, Tensor]


def read_weights(shapes: Shapes, tensors: Tensors, device: torch.device) -> Weights:
    """With weight norm's length and direction multiplied out."""
    weights = {name: upload(tensors.read(name), device, torch.float32) for name in shapes}
    for name in [name.removesuffix("_g") for name in weights if name.endswith("weight_g")]:
        weights[name] = torch._weight_norm(weights.pop(f"{name}_v"), weights.pop(f"{name}_g"))
    return weights


def encode_wave(wave: Tensor, weights: Weights, config: AudioVaeConfig) -> Tensor:
    """(2, 1, samples of whole latents) to the latents' means, (2, latents, channels). It is DAC's encoder."""

    def snake(x: Tensor, name: str) -> Tensor:
        return _snake(x, weights[f"{name}.alpha"], weights[f"{name}.alpha"])

    x = _convolve(wave, weights, "encoder.block.0")
    for level, rate in enumerate(config.encoder_rates, 1):
        name = f"encoder.block.{level}.block"
        for number, dilation in enumerate((1, 3, 9)):
            unit = f"{name}.{number}.block"
            update = _convolve(snake(x, f"{unit}.0"), weights, f"{unit}.1", dilation)
            x += _convolve(snake(update, f"{unit}.2"), weights, f"{unit}.3")
        x = functional.conv1d(snake(x, f"{name}.3"), *_layer(weights, f"{name}.4"), rate, (rate + 1) // 2)
    x = _convolve(snake(x, f"encoder.block.{level + 1}"), weights, f"encoder.block.{level + 2}")
    return _convolve(_narrow(x.mT, weights, config).mT, weights, "mean_proj").mT


def _narrow(x: Tensor, weights: Weights, config: AudioVaeConfig) -> Tensor:
    """One block of causal attention, which takes (2, latents, trunk) to the latents' width."""

    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, *_layer(weights, f"pre_block.{name}"))

    def norm(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *_layer(weights, f"pre_block.{name}"))

    bias = torch.cat([weights[f"pre_block.attn.{name}_bias"] for name in ("q", "zero_k", "v")])
    qkv = functional.linear(norm(x, "norm1"), weights["pre_block.attn.qkv.weight"], bias)
    q, k, v = qkv.unflatten(2, (3, config.num_attention_heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).mean(1)  # the heads are averaged
    pooled = functional.adaptive_avg_pool1d(mixed, config.latent_channels)
    x = linear(norm(x, "norm3"), "proj") + linear(pooled, "attn.proj")
    normed = norm(norm(x, "norm2"), "mlp.norm")
    return x + linear(
        functional.gelu(linear(normed, "mlp.w0"), approximate="tanh") * linear(normed, "mlp.w1"), "mlp.w2"
    )


def decode_wave(latents: Tensor, weights: Weights, config: AudioVaeConfig) -> Tensor:
    """(2, channels, latents) to (2, 1, samples). It is BigVGAN."""

    def block(x: Tensor, number: int) -> Tensor:
        name = f"decoder.resblocks.{number}"
        for step, dilation in enumerate(config.resblock_dilation_sizes[number % kinds]):
            update = _activate(x, weights, f"{name}.activations.{2 * step}")
            update = _convolve(update, weights, f"{name}.convs1.{step}", dilation)
            update = _activate(update, weights, f"{name}.activations.{2 * step + 1}")
            x = _convolve(update, weights, f"{name}.convs2.{step}").add_(x)
        return x

    kinds = len(config.resblock_kernel_sizes)
    x = _convolve(_convolve(latents, weights, "dec_in_proj"), weights, "decoder.conv_pre")
    for level, (rate, taps) in enumerate(zip(config.decoder_rates, config.decoder_kernel_sizes, strict=True)):
        x = functional.conv_transpose1d(x, *_layer(weights, f"decoder.ups.{level}.0"), rate, (taps - rate) // 2)
        total = block(x, level * kinds)
        for kind in range(1, kinds):
            total += block(x, level * kinds + kind)
        x = total.div_(kinds)
    return _convolve(_activate(x, weights, "decoder.activation_post"), weights, "decoder.conv_post").clamp_(-1, 1)


def _activate(x: Tensor, weights: Weights, name: str) -> Tensor:
    """Snake at twice the sample rate, between two low-pass filters, so that its overtones do not alias."""
    channels, edge = x.shape[1], LOW_PASS_TAPS // 2 - 1
    up, down = (weights[f"{name}.{part}.filter"].expand(channels, 1, -1) for part in ("upsample", "downsample.lowpass"))
    x = functional.conv_transpose1d(functional.pad(x, (edge, edge), "replicate"), 2 * up, stride=2, groups=channels)
    x = _snake(
        x[..., 3 * edge : -3 * edge], *(weights[f"{name}.act.{part}"].exp()[:, None] for part in ("alpha", "beta"))
    )
    return functional.conv1d(functional.pad(x, (edge, edge + 1), "replicate"), down, stride=2, groups=channels)


def _snake(x: Tensor, frequency: Tensor, divisor: Tensor) -> Tensor:
    return (frequency * x).sin_().square_().mul_((divisor + 1e-9).reciprocal()).add_(x)


def _convolve(x: Tensor, weights: Weights, name: str, dilation: int = 1) -> Tensor:
    """Keeps the length."""
    weight, bias = _layer(weights, name)
    return functional.conv1d(x, weight, bias, padding=weight.shape[2] // 2 * dilation, dilation=dilation)


def _layer(weights: Weights, name: str) -> tuple[Tensor, Tensor | None]:
    return weights[f"{name}.weight"], weights.get(f"{name}.bias")
