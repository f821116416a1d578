"""The sampling loop."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from h3.attention import Attention
from h3.config.settings import Settings
from h3.core.layout import Layout
from h3.core.schedule import GIVEN_TIME, Schedule
from h3.errors import NonFiniteError
from h3.events import Monitor
from h3.latents import from_rows, to_rows
from h3.models.dit.model import Dit
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World
from h3.stages.conditioning import Conditioning

log = logging.getLogger(__name__)

OnEstimate = Callable[[int, Tensor], None]  # a step, and its guess at the clean video latents (channels, t, h, w)


def denoise(
    dit: Dit,
    conditioning: Conditioning,
    layout: Layout,
    schedule: Schedule,
    attention: Attention,
    *,
    seed: int,
    settings: Settings,
    world: World,
    monitor: Monitor,
    on_estimate: OnEstimate | None = None,
) -> tuple[Tensor, Tensor]:
    """Video latents (channels, t, h, w) and audio latents (2, latents, channels), on the CPU."""
    config, patch, media = dit.config, dit.config.patch_size, conditioning.media

    # Noise is drawn on the CPU in diffusers' order and shapes, so a seed means the same everywhere.
    generator = torch.Generator().manual_seed(seed)
    trace = 1 - torch.tensor(GIVEN_TIME)
    given = [m.video for m in media if m.video is not None]
    given = [GIVEN_TIME * clean + trace * torch.randn(clean.shape, generator=generator) for clean in given]
    cells = [count * size for count, size in zip(layout.grid, patch, strict=True)]
    video = to_rows(torch.randn(config.in_channels, *cells, generator=generator), patch).to(dit.device)
    audio = torch.randn(2 * layout.audio_latents, config.audio_in_channels, generator=generator).to(dit.device)

    heads = config.num_attention_heads
    run = dit.prepare(
        layout,
        schedule,
        text=conditioning.text,
        given_video=[to_rows(latents, patch) for latents in given],
        given_audio=[m.audio.flatten(0, 1) for m in media if m.audio is not None],
        attend=plan_exchange(attention, dit.kernels, world, settings.parallel, rows=layout.rows, heads=heads),
        world=world,
        cache=settings.cache,
        monitor=monitor,
    )
    with monitor.stage("denoise", schedule.steps) as advance:
        for step in range(schedule.steps):
            with world.collectives():
                video_velocity, audio_velocity = run.forward(video, audio, step)
            for name, velocity in (("picture", video_velocity), ("sound", audio_velocity)):
                if not velocity.isfinite().all():
                    raise NonFiniteError(f"Step {step + 1} of {schedule.steps} gave NaN or infinity in the {name}.")
            if on_estimate:
                on_estimate(step, from_rows(video + schedule.video[step] * video_velocity, layout.grid, patch))
            video = video + (schedule.video[step] - schedule.video[step + 1]) * video_velocity
            audio = audio + (schedule.audio[step] - schedule.audio[step + 1]) * audio_velocity
            advance(1)
    if run.cache:
        log.info("The step cache skipped %d of %d steps", len(run.cache.skipped), schedule.steps)
    return from_rows(video, layout.grid, patch).cpu(), audio.unflatten(0, (2, -1)).cpu()
