"""The DiT as the loop sees it: latents in, velocities out."""

from dataclasses import dataclass

from torch import Tensor

from h3.attention import Attention
from h3.core.layout import Grid, Kind, Layout
from h3.events import Monitor
from h3.latents import from_rows, to_rows
from h3.models.dit.forward import Run
from h3.models.dit.model import Dit
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World
from h3.stages.conditioning import Conditioning
from h3.stages.flows import Flow
from h3.stages.start import Start


@dataclass(frozen=True)
class PreparedDit:
    run: Run
    grid: Grid

    def __call__(self, video: Tensor, audio: Tensor, step: int) -> tuple[Tensor, Tensor]:
        patch = self.run.config.patch_size
        picture, sound = self.run.forward(to_rows(video, patch), audio.flatten(0, 1), step)
        return from_rows(picture, self.grid, patch), sound.view_as(audio)


def prepare_dit(
    dit: Dit,
    start: Start,
    conditioning: Conditioning,
    layout: Layout,
    attention: Attention,
    given_video: list[Tensor],
    flows: tuple[Flow, Flow],
    world: World,
    monitor: Monitor,
) -> PreparedDit:
    settings, heads = start.job.settings, dit.config.num_attention_heads
    run = dit.prepare(
        layout,
        start.schedule,
        text=conditioning.text,
        given_video=given_video,
        given_audio=[encoded.audio.flatten(0, 1) for encoded in conditioning.media if encoded.audio is not None],
        shares={kind: flow.held.rows for kind, flow in zip((Kind.VIDEO, Kind.AUDIO), flows, strict=True) if flow.held},
        attend=plan_exchange(attention, dit.kernels, world, settings.parallel, rows=layout.rows, heads=heads),
        world=world,
        cache=settings.cache,
        monitor=monitor,
    )
    return PreparedDit(run, layout.grid)
