"""Load once, generate many."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from h3.checkpoint.model_configs import RELEASED, find_model
from h3.clip import Clip
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.geometry import FPS
from h3.errors import InputError
from h3.events import Flag, Monitor, Progress
from h3.latents import Latents
from h3.media import check_mp4
from h3.parallel.devices import choose_device
from h3.parallel.world import World
from h3.planning.job import Job
from h3.planning.timings import remember
from h3.request import Request
from h3.sampling import LatentState, OnEstimate, OnStep, Snapshot
from h3.stages.conditioning import Conditioner
from h3.stages.output import AnyPath, Output
from h3.stages.residency import Models
from h3.stages.stages import Stages

OnProgress = Callable[[Progress], None]
_SIZE_FIELDS = {"aspect", "short_edge", "width", "height"}


class Pipeline:
    """One job at a time. `settings` may be replaced between jobs, apart from its dtype, kernels and files.

    In a world of several ranks, each makes the same calls and gets the same clip, or the same H3Error. The first rank
    draws the seed and writes the MP4.
    """

    def __init__(self, models: Models, settings: Settings, world: World | None = None) -> None:
        self.models, self.settings, self.world = models, settings, world or World()
        self._conditioner = Conditioner(models, self.world)

    @classmethod
    def from_pretrained(
        cls,
        model: AnyPath = RELEASED,
        preset: str | Settings | None = None,
        *,
        config: AnyPath | None = None,
        device: str | torch.device | None = None,
        world: World | None = None,
        **overrides: Any,
    ) -> Self:
        """`model` is a Hub id, a folder or "demo". Weights are fetched and read when a job first needs them."""
        world = world or World()
        with world.job():
            settings, device = load_settings(preset, config, **overrides), choose_device(world.device or device)
            configs = find_model(model, files=settings.files)
            return cls(Models(configs, device, settings), settings, world)

    def generate(
        self,
        request: Request,
        *,
        output: AnyPath | None = None,
        keep_latents: bool = False,
        on_progress: OnProgress | None = None,
        cancel: Flag | None = None,
        on_estimate: OnEstimate | None = None,
        on_step: OnStep | None = None,
    ) -> Clip:
        """Plan, sample and decode. With `output`, the MP4 is encoded while the frames are decoded."""
        with self._working(on_progress, cancel) as stages:
            job = stages.plan(request)
            if output is not None and self.world.rank == 0:
                check_mp4(output)
            target = Output.checked(output, request.files, self.world, keep_latents=keep_latents)
            latents = stages.sample(job, on_step=_watcher(on_estimate, on_step), may_change=bool(on_step))
            clip = stages.decode(latents, target, room=job.placement.room("decode"))
            if self.world.rank == 0 and job.machine.card:
                remember(job.machine.card, job.needs, job.placement, clip.timings)
            return clip

    def plan(self, request: Request) -> Job:
        """Make every check and fill in every default, the seed too. No weights are fetched or read."""
        with self._working() as stages:
            return stages.plan(request)

    def sample(
        self,
        job: Job | Request,
        start: LatentState | None = None,
        *,
        on_progress: OnProgress | None = None,
        cancel: Flag | None = None,
        on_estimate: OnEstimate | None = None,
        on_step: OnStep | None = None,
    ) -> Latents:
        """Run the DiT, from noise or from `start`. A request that names no size or length takes those of `start`."""
        with self._working(on_progress, cancel) as stages:
            if start is not None and not isinstance(start, LatentState):
                raise InputError("start must be a state, such as h3.LatentState(latents, strength=0.5).")
            if not isinstance(job, Job):
                job = stages.plan(_sized_like(job, start.source) if start and isinstance(job, Request) else job)
            return stages.sample(job, start, on_step=_watcher(on_estimate, on_step), may_change=bool(on_step))

    def decode(
        self,
        latents: Latents,
        *,
        output: AnyPath | None = None,
        on_progress: OnProgress | None = None,
        cancel: Flag | None = None,
        keep: bool = False,
        lossless: bool = False,
    ) -> Clip:
        """Turn latents into a clip, with the VAEs alone. With `keep`, a failure leaves them on disk."""
        with self._working(on_progress, cancel) as stages:
            stages.check_latents(latents)
            target = Output.checked(output, latents.record.files, self.world, lossless=lossless)
            return stages.decode(latents, target, keep=keep)

    def stages(self, monitor: Monitor | None = None) -> Stages:
        """The stages under the present settings, for recipes that run several with one monitor."""
        return Stages(self.models, self._conditioner, self.settings, self.world, monitor or Monitor())

    @contextmanager
    def _working(self, on_progress: OnProgress | None = None, cancel: Flag | None = None) -> Iterator[Stages]:
        stages = self.stages(Monitor(on_progress, cancel))
        with self.world.job(), torch.no_grad(), stages.on_device():
            yield stages


def _watcher(on_estimate: OnEstimate | None, on_step: OnStep | None) -> OnStep | None:
    def watch(now: Snapshot) -> None:
        if on_estimate:
            on_estimate(now.step, now.video_estimate)
        if on_step:
            on_step(now)

    return watch if on_estimate else on_step


def _sized_like(request: Request, latents: Latents) -> Request:
    sampled, given = latents.record.sampled, request.model_fields_set
    size = {} if given & _SIZE_FIELDS else {"width": sampled.width, "height": sampled.height}
    return request.replace(**size, **{} if "seconds" in given else {"seconds": sampled.frames / FPS})
