"""The DiT, on H3's flow objective: picture and sound share a step, and each has its own shifted noise level."""

import logging
from dataclasses import replace
from random import Random

import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio, MiniMaxH3Transformer3DModel
from torch import Tensor, nn
from transformers import Qwen3VLForConditionalGeneration

from h3.core.schedule import GIVEN_TIME, shift_sigmas
from h3.models.dit.names import MODALITIES
from scripts.train_demo.data import Encoders, Pool
from scripts.train_demo.editing import GIVEN_AUDIO, GIVEN_VIDEO
from scripts.train_demo.forward import block_forward, silence_last_channel, velocities
from scripts.train_demo.loop import fit
from scripts.train_demo.plan import DIT, SHIFTS, Bucket, Plan
from scripts.train_demo.text import Reader

log = logging.getLogger(__name__)

_AUDIO_WEIGHT = 0.2


def train(plan: Plan) -> MiniMaxH3Transformer3DModel:
    return _fit(plan, "dit", _untrained(), plan.buckets, lr=4e-3)


def train_editing(plan: Plan) -> MiniMaxH3Transformer3DModel:
    """Goes on from the DiT in the model's folder, with guides, held rows and a larger canvas."""
    dit = MiniMaxH3Transformer3DModel.from_pretrained(plan.model / "transformer").float()
    dit.time_embedder.linear_1.requires_grad_(False)
    return _fit(plan, "editing", dit, plan.editing_buckets, lr=2.5e-3)


def _fit(
    plan: Plan, stage: str, dit: MiniMaxH3Transformer3DModel, buckets: tuple[Bucket, ...], *, lr: float
) -> MiniMaxH3Transformer3DModel:
    dit, encoders = dit.to(plan.device), load_encoders(plan)
    pools = [Pool(plan, bucket, encoders) for bucket in buckets]
    log.info("%s: %d examples are encoded", stage, sum(len(pool.examples) for pool in pools))
    run_block = torch.compile(block_forward, dynamic=True) if plan.device.type == "cuda" else block_forward

    def loss(rng: Random, progress: float) -> Tensor:
        batch = rng.choices(pools, [bucket.clips for bucket in buckets])[0].draw()
        count = len(batch.video)
        steps = (torch.arange(count, device=plan.device) + rng.random()) / count  # spread evenly, to steady the loss
        video_time, audio_time = (1 - shift_sigmas(steps, shift) for shift in SHIFTS.values())
        video_noise, audio_noise = torch.randn_like(batch.video), torch.randn_like(batch.audio)
        audio_slots, video_slots = batch.generated(batch.slots[..., None])
        held_audio, held_video = audio_slots == GIVEN_AUDIO, video_slots == GIVEN_VIDEO
        noisy = replace(
            batch,
            given=torch.randn_like(batch.given).lerp(batch.given, GIVEN_TIME),
            audio=audio_noise.lerp(batch.audio, torch.where(held_audio, 1, audio_time[:, None, None])),
            video=video_noise.lerp(batch.video, torch.where(held_video, GIVEN_TIME, video_time[:, None, None])),
        )
        with plan.autocast():
            video, audio = velocities(dit, noisy, video_time, audio_time, run_block)
        video_error, audio_error = video - (batch.video - video_noise), audio - (batch.audio - audio_noise)
        return (video_error * ~held_video).square().mean() + _AUDIO_WEIGHT * (audio_error * ~held_audio).square().mean()

    fit(plan, stage, dit, loss, lr=lr)
    silence_last_channel(dit)
    return dit.half()


def load_encoders(plan: Plan) -> Encoders:
    """As stored, so that the DiT learns from the rounded weights that it will be run with."""
    text, video, audio = (
        cls.from_pretrained(plan.model / part).to(plan.device).float()
        for part, cls in (
            ("text_encoder", Qwen3VLForConditionalGeneration),
            ("vae", AutoencoderKLMiniMaxH3),
            ("audio_vae", AutoencoderKLMiniMaxH3Audio),
        )
    )
    return Encoders(Reader(text, plan.model / "processor"), video, audio)


@torch.no_grad()
def _untrained() -> MiniMaxH3Transformer3DModel:
    dit = MiniMaxH3Transformer3DModel(**DIT)
    # A shift of 12 puts half of the steps before time 0.08, where slow sinusoids are all but equal. So the first layer
    # is fixed: hinges on sin(time), at knots from 0.003 to 1.
    hinges = dit.time_embedder.linear_1.requires_grad_(False)
    hinges.weight.zero_()[:, dit.config.freq_dim // 2] = -3 / torch.logspace(-2.5, 0, len(hinges.weight))
    hinges.bias.fill_(3)
    for block in dit.transformer_blocks:
        for layer in (block.adaln_proj.linear, block.attn.to_out[0], block.ff.net[2]):
            nn.init.zeros_(layer.weight)
        block.adaln_proj.linear.bias.zero_().view(MODALITIES, 2, 3, -1)[:, :, 2] = 1  # the gates
        block.attn.to_k.weight.copy_(block.attn.to_q.weight)  # with RoPE, rows then start by attending nearby
    nn.init.zeros_(dit.norm_out.linear.weight)
    return dit
