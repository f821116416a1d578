"""The two autoencoders. Noise on their latents, in place of a KL term, keeps the decoders forgiving."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio
from torch import Tensor, nn

from h3.bench.toy.render import pixels, portrait, samples
from h3.bench.toy.scene import Scene, any_ground
from h3.core.geometry import FPS, Size
from h3.models.encoders.video_vae import PIXEL_MEAN, PIXEL_STD
from scripts.train_demo.examples import draw_scene
from scripts.train_demo.loop import fit
from scripts.train_demo.plan import AUDIO_VAE, GEOMETRY, SQUARE, TALL, VIDEO_VAE, WIDE, Plan

_NOISE = 0.1  # of each channel's deviation
_CLOSE_UP, _CLOSE_UPS = Size(48, 48), 0.7  # most steps are spent on a small canvas, where more pixels are edges


def encode_video(vae: AutoencoderKLMiniMaxH3, frames: Tensor) -> Tensor:
    """(clips, 3, 1 or 17n + 5, H, W), from 0 to 1, to (clips, channels, t, h, w), not yet normalised.

    The encoder is causal, so the last five frames need none of the padding that diffusers gives them.
    """
    mean, std = _statistics(frames)
    chunks = ((frames - mean) / std).split(GEOMETRY.chunk_frames, 2)
    moments = [vae.quant_conv(vae.encoder(chunks[-1]))]
    if whole := chunks[:-1]:
        moments[:0] = vae.quant_conv(vae.encoder(torch.cat(whole))).chunk(len(whole))
    return torch.cat(moments, 2).chunk(2, 1)[0].float()


def encode_audio(vae: AutoencoderKLMiniMaxH3Audio, sounds: Tensor) -> Tensor:
    """(clips, 2, N) to (clips * 2, channels, latents), not yet normalised."""
    return vae.encode(sounds.flatten(0, 1)[:, None]).latent_dist.mode()


def normalised(vae: nn.Module, latents: Tensor) -> Tensor:
    shape = (-1, *[1] * (latents.ndim - 2))
    mean, std = (latents.new_tensor(vae.config[key]).view(shape) for key in ("latents_mean", "latents_std"))  # type: ignore[index]
    return (latents - mean) / std


def train_video(plan: Plan) -> AutoencoderKLMiniMaxH3:
    vae = AutoencoderKLMiniMaxH3(**VIDEO_VAE).to(plan.device)
    for block in vae.decoder.transformer_blocks:
        nn.init.constant_(block.scale1, 0.3)
        nn.init.constant_(block.scale2, 0.3)
    nn.init.zeros_(vae.decoder.proj_out.weight)

    def clips(scenes: Sequence[Scene], size: Size) -> Tensor:
        times = 6 * torch.rand(len(scenes), 1) + torch.arange(GEOMETRY.frames(0)) / FPS
        return pixels(scenes, size, times.to(plan.device))

    def loss(rng: Random, progress: float) -> Tensor:
        size, count = (_CLOSE_UP, 8) if progress < _CLOSE_UPS else (rng.choice((WIDE, WIDE, TALL, SQUARE)), 4)
        frames = clips([_varied(rng, size) for _ in range(count)], size)
        with plan.autocast():
            decoded = vae.decode(shaken(encode_video(vae, frames))).sample
        mean, std = _statistics(frames)
        return penalty(decoded.float() * std + mean - frames)

    fit(plan, "video", vae, loss, lr=4e-3)
    vae.requires_grad_(False)
    # h3 samples the posterior, so it is made as narrow as diffusers allows.
    vae.quant_conv.weight.chunk(2)[1].zero_()
    vae.quant_conv.bias.chunk(2)[1].fill_(-30)
    rng = plan.seeded("video statistics")
    scenes = [[draw_scene(rng)[0] for _ in range(8)] for _ in range(8)]
    _register_statistics(vae, torch.cat([encode_video(vae, clips(some, WIDE)) for some in scenes]))
    return vae.half()


def train_audio(plan: Plan) -> AutoencoderKLMiniMaxH3Audio:
    vae = AutoencoderKLMiniMaxH3Audio(**AUDIO_VAE).to(plan.device)
    vae.logs_proj.requires_grad_(False)  # only the posterior's mode is ever used

    def sounds(rng: Random, count: int) -> Tensor:
        """0.6 s each, cut at a latent's edge."""
        whole = samples([draw_scene(rng)[0] for _ in range(count)], 64 * GEOMETRY.audio_hop, plan.device)
        return whole.narrow(2, rng.randrange(40) * GEOMETRY.audio_hop, 24 * GEOMETRY.audio_hop)

    def loss(rng: Random, progress: float) -> Tensor:
        sound = sounds(rng, 6)
        return penalty(vae.decode(shaken(encode_audio(vae, sound))).sample.view_as(sound) - sound)

    fit(plan, "audio", vae, loss, lr=4e-3)
    vae.requires_grad_(False)
    _register_statistics(vae, encode_audio(vae, sounds(plan.seeded("audio statistics"), 128)))
    return vae


def _varied(rng: Random, size: Size) -> Scene:
    """More kinds of ground and size than clips have, since keyframes and references bring them."""
    scene, kind = draw_scene(rng)[0], rng.random()
    if kind < 0.2:
        scene = replace(scene, ground=any_ground(scene.rgb, rng))
    return portrait(scene, size, rng.uniform(0.3, 0.95)) if 0.15 < kind < 0.25 else scene


def penalty(error: Tensor) -> Tensor:
    return 100 * error.square().mean() + error.abs().mean()


def shaken(latents: Tensor) -> Tensor:
    return latents + _NOISE * latents.std([0, *range(2, latents.ndim)], keepdim=True) * torch.randn_like(latents)


def _statistics(like: Tensor) -> Tensor:
    return like.new_tensor([PIXEL_MEAN, PIXEL_STD]).view(2, 3, 1, 1, 1)


def _register_statistics(vae: AutoencoderKLMiniMaxH3 | AutoencoderKLMiniMaxH3Audio, latents: Tensor) -> None:
    std, mean = torch.std_mean(latents.transpose(0, 1).flatten(1), 1)
    vae.register_to_config(latents_mean=mean.tolist(), latents_std=std.tolist())
