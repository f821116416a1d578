"""The sampling loop. Every task and every edit runs this one, and differs only in what it hands in."""

from collections.abc import Callable

from torch import Tensor

from h3.events import Monitor
from h3.parallel.world import World
from h3.sampling import OnEstimate, OnStep, Sampler, Snapshot
from h3.stages.flows import Flow

# The model: from the picture's latents, the sound's latents and the step's number to the velocity of each.
Velocities = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


def denoise(
    model: Velocities,
    picture: Flow,
    sound: Flow,
    steps: range,
    sampler: Sampler,
    *,
    world: World,
    monitor: Monitor,
    on_estimate: OnEstimate | None = None,
    on_step: OnStep | None = None,
    follow_first_rank: bool = False,
) -> None:
    """Take the picture and the sound through `steps`, in place.

    With `follow_first_rank`, every rank takes rank 0's latents after each step. That is needed with a user's own
    sampler or `on_step`, which may give each rank a different result.
    """
    with monitor.stage("denoise", len(steps)) as advance:
        for step in steps:
            with world.collectives():
                velocities = model(picture.shown, sound.shown, step)
            for flow, velocity in zip((picture, sound), velocities, strict=True):
                flow.step(step, velocity, sampler)
            if on_estimate:
                on_estimate(step, picture.estimates[0])
            if on_step:
                sigmas = picture.sigmas[step + 1], sound.sigmas[step + 1]
                now = Snapshot(step, picture.x, sound.x, *sigmas, picture.estimates[0], sound.estimates[0])
                on_step(now)
                picture.move_to(now.video)
                sound.move_to(now.audio)
            if follow_first_rank and world.size > 1:
                for flow in (picture, sound):
                    flow.move_to(world.share(flow.x.cpu()))
            advance(1)
