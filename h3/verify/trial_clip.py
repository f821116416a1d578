"""A small drawn clip, encoded and half hidden in noise, so that the right answer of a DiT is known."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from h3.bench.workloads import Workload
from h3.core.layout import build_layout
from h3.core.schedule import Schedule
from h3.latents import to_rows
from h3.models.encoders.tokens import Tokens
from h3.stages.residency import Models

PROMPT = "A red circle moves right on a blue background, with a low hum."
STEPS, STEP = 8, 7  # the last step: it is past sparse attention's dense ones, and the picture's sigma is 0.63

_FRAMES = 22
_SHORT_EDGE = 384  # 1,764 rows of picture: quick, and enough for sparse attention to drop three blocks in four


@dataclass(frozen=True, eq=False)
class TrialClip:
    tokens: Tokens
    frames: np.ndarray  # uint8 (T, H, W, 3)
    samples: np.ndarray  # float32 (2, N)
    latents: Tensor  # the clean picture, (channels, t, h, w)
    work: Workload  # the DiT's inputs at STEP
    velocity: Tensor  # (rows, channels): what a perfect DiT would give for the picture

    @classmethod
    def make(cls, models: Models) -> Self:
        geometry, device, tensors = models.configs.geometry, models.device, models.tensors
        cell = geometry.latent_scale * geometry.patch[1]
        height = max(min(geometry.short_edge, _SHORT_EDGE) // cell, 1) * cell
        drawn = _frames(height, 7 * height // (4 * cell) * cell)
        latents = models.video_vae.encode(drawn, tensors["vae"])
        seconds = np.arange(geometry.audio_latents(_FRAMES) * geometry.audio_hop) / geometry.sample_rate
        hum = np.tile(0.3 * np.sin(2 * np.pi * 220 * seconds, dtype=np.float32), (2, 1))
        sound = models.audio_vae.encode(hum, tensors["audio_vae"])
        tokens = models.tokeniser(PROMPT, ())
        text = models.text_encoder.encode(tokens, tensors["text_encoder"], lambda _: None)

        schedule, generator = Schedule.shifted(STEPS, 12, 3), torch.Generator().manual_seed(0)
        clean = to_rows(latents, geometry.patch), sound.flatten(0, 1)
        noise = [torch.randn(rows.shape, generator=generator) for rows in clean]
        sigmas = schedule.video[STEP], schedule.audio[STEP]
        video, audio = (torch.lerp(*mix).to(device) for mix in zip(clean, noise, sigmas, strict=True))
        frames, down, across = (n // size for n, size in zip(latents.shape[1:], geometry.patch, strict=True))
        layout = build_layout(tokens.kinds, (), (frames, down, across), sound.shape[1], geometry.patch)
        work = Workload(layout, schedule, text.to(device, torch.float32), video[:0], audio[:0], video, audio)
        return cls(tokens, drawn, hum, latents, work, (clean[0] - noise[0]).to(device))


def _frames(height: int, width: int) -> np.ndarray:
    """uint8 (frames, height, width, 3), as PROMPT has it."""
    frame, y, x = np.ogrid[:_FRAMES, :height, :width]
    inside = np.hypot(x - width * (0.35 + 0.1 * frame / _FRAMES), y - height / 2) < height / 5
    return np.where(inside[..., None], (220, 40, 40), (40, 70, 200)).astype(np.uint8)
