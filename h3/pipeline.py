"""Load once, generate many."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, Unpack

import torch

from h3.changes import Edit, Extend, Upscale
from h3.checkpoint.model_configs import RELEASED
from h3.clip import Clip
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.geometry import FPS
from h3.core.paths import typed_path
from h3.editing.enlarge import upscale_take
from h3.editing.extension import extend_take
from h3.editing.film import make_story
from h3.editing.retake import retake
from h3.editing.source import Source
from h3.editing.takes import strip, take_paths, write_sheet
from h3.errors import InputError
from h3.events import Flag, Monitor, Progress
from h3.keywords import EditCall, ExtendCall, RunKeywords, UpscaleCall
from h3.latents import APPROXIMATE, Latents
from h3.media import check_mp4, check_output
from h3.parallel.devices import choose_device
from h3.parallel.world import World
from h3.planning.capacity import find_for_machine
from h3.planning.job import Job
from h3.planning.timings import remember
from h3.request import Request
from h3.sampling import LatentState, OnEstimate, OnStep
from h3.stages.conditioning import Conditioner
from h3.stages.destination import AnyPath, Output
from h3.stages.device_faults import check_device
from h3.stages.residency import Models
from h3.stages.stages import Stages
from h3.story import Story

log = logging.getLogger(__name__)

OnProgress = Callable[[Progress], None]
AnySource = Clip | Latents | AnyPath

_RECIPES: dict[type, Callable[[Stages, Any, Output], Clip]] = {
    Edit: retake,
    Extend: extend_take,
    Upscale: upscale_take,
    Story: make_story,
}
_SIZE_FIELDS = {"aspect", "short_edge", "width", "height"}


class Pipeline:
    """The model, loaded once for many jobs. It runs one at a time.

        pipe = h3.Pipeline.from_pretrained("MiniMaxAI/MiniMax-H3", preset="fast")
        clip = pipe.generate(h3.Request(prompt="A fox trots through snow"), output="fox.mp4")

    `settings` may be replaced between jobs, apart from its dtype, kernels and files. In a world of several ranks,
    each makes the same calls and gets the same clip, or the same H3Error. The first draws the seed and writes the MP4.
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
        """Read a model's configs. Its weights are fetched and loaded when a job first needs them.

        `model` is a Hub id, a folder, a DiT's file or "demo". The settings are those of `preset` (exact by default),
        under the TOML file `config`, under `overrides` such as `steps=30`. `device` is "cpu", "cuda" or "cuda:N".
        `world` comes from `h3.parallel.join`, for several GPUs.
        """
        world = world or World()
        with world.job():
            named = world.device_named if world.device else device is not None
            settings, device = load_settings(preset, config, **overrides), choose_device(world.device or device)
            # All ranks go by the first card, so that they take the same files.
            configs = find_for_machine(model, settings, str(device) if world.size == 1 else device.type)
            check_device(device, configs, settings, named=named)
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
        """Plan, sample and decode one clip.

        With `output`, the MP4 is encoded while the frames are decoded, and `keep_latents` leaves the latents beside it.
        `on_progress` gets an `h3.Progress` for each unit of work. Setting `cancel`, such as a `threading.Event`, raises
        `h3.Cancelled`. After each step, `on_estimate` sees the picture so far, and `on_step` may change it.
        """
        with self._working(on_progress, cancel, on_estimate) as stages:
            job = stages.plan(request)
            if output is not None and self.world.rank == 0:
                check_mp4(output)
            target = Output.checked(output, request.files, self.world, keep_latents=keep_latents)
            latents = stages.sample(job, on_step=on_step)
            clip = stages.decode(latents, target, room=job.placement.room("decode"))
            if self.world.rank == 0 and job.machine.card:
                remember(job.machine.card, job.needs, job.placement, clip.timings)
            return clip

    def takes(self, request: Request, count: int, *, output: AnyPath = "out.mp4", **options: Any) -> Iterator[Clip]:
        """Clips with consecutive seeds, from one load and one encoding. `options` are those of `generate`.

        Each is made when it is asked for, as NAME-1.mp4 and so on. NAME-takes.jpg is their contact sheet.
        """
        *paths, sheet = take_paths(typed_path(output), count)
        with self._working() as stages:
            seed = stages.plan(request).seed
            request.replace(seed=seed + count - 1)  # the last take's seed must be valid too
            for path in (*paths, sheet) if self.world.rank == 0 else ():
                check_output(path, request.files)

        def each(request: Request) -> Iterator[Clip]:
            strips = []
            for number, path in enumerate(paths):
                clip = self.generate(request.replace(seed=seed + number), output=path, **options)
                request = request.replace(prompt=clip.record.expanded_prompt or request.prompt, expand=False)
                if self.world.rank == 0:
                    strips.append(strip(clip.frames, f"Take {number + 1}, seed {clip.seed}"))
                    write_sheet(strips, sheet)
                yield clip

        return each(request)

    def edit(self, source: AnySource, prompt: str | None = None, **fields: Unpack[EditCall]) -> Clip:
        """Make part of a take again. Takes the fields of `h3.Edit`, such as `during=(2, 3.5)`, and `run`'s options."""
        return self._change(Edit, source=source, prompt=prompt, **fields)

    def extend(self, source: AnySource, prompt: str | None = None, **fields: Unpack[ExtendCall]) -> Clip:
        """Add `seconds` to the end of a take. Takes the fields of `h3.Extend`, and `run`'s options."""
        return self._change(Extend, source=source, prompt=prompt, **fields)

    def upscale(self, source: AnySource, prompt: str | None = None, **fields: Unpack[UpscaleCall]) -> Clip:
        """The same take at a larger `short_edge`. Takes the fields of `h3.Upscale`, and `run`'s options."""
        return self._change(Upscale, source=source, prompt=prompt, **fields)

    def story(self, story: Story | AnyPath, **options: Unpack[RunKeywords]) -> Clip:
        """A film of several shots, from an `h3.Story` or its file. Takes `run`'s options."""
        return self.run(Story.load(story) if isinstance(story, str | os.PathLike) else story, **options)

    def run(
        self,
        order: Request | Edit | Extend | Upscale | Story,
        *,
        output: AnyPath | None = None,
        keep_latents: bool = False,
        on_progress: OnProgress | None = None,
        cancel: Flag | None = None,
        on_estimate: OnEstimate | None = None,
    ) -> Clip:
        """Carry out any kind of order. For all but a Request, `output` may be in any format that `Clip.save` takes."""
        if isinstance(order, Request):
            options: dict[str, Any] = {"on_progress": on_progress, "cancel": cancel, "on_estimate": on_estimate}
            return self.generate(order, output=output, keep_latents=keep_latents, **options)
        if (recipe := _RECIPES.get(type(order))) is None:
            raise InputError(f"Expected a Request, Edit, Extend, Upscale or Story, not {type(order).__name__}.")
        with self._working(on_progress, cancel, on_estimate) as stages:
            return recipe(stages, order, Output.checked(output, order.files, self.world, keep_latents=keep_latents))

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
        with self._working(on_progress, cancel, on_estimate) as stages:
            if start is not None and not isinstance(start, LatentState):
                raise InputError("start must be a state, such as h3.LatentState(latents, strength=0.5).")
            if not isinstance(job, Job):
                job = stages.plan(_sized_like(job, start.source) if start and isinstance(job, Request) else job)
            return stages.sample(job, start, on_step=on_step)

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
            if latents.record.source_pixels:
                log.warning(APPROXIMATE)
            return stages.decode(latents, target, keep=keep)

    def encode(
        self, source: AnySource, *, on_progress: OnProgress | None = None, cancel: Flag | None = None
    ) -> Latents:
        """Any video and its sound, as latents. A clip of h3's whose own latents are at hand is not encoded again."""
        with self._working(on_progress, cancel) as stages:
            opened = Source.open(source, stages)
            for warning in opened.warnings:
                log.warning(warning)
            return opened.latents(stages)

    def stages(self, monitor: Monitor | None = None) -> Stages:
        """The stages under the present settings, for recipes that run several with one monitor."""
        return Stages(self.models, self._conditioner, self.settings, self.world, monitor or Monitor())

    def _change(self, kind: type[Edit | Extend | Upscale], **fields: Any) -> Clip:
        options = {name: fields.pop(name) for name in RunKeywords.__annotations__ if name in fields}
        return self.run(kind(**fields), **options)

    @contextmanager
    def _working(
        self, on_progress: OnProgress | None = None, cancel: Flag | None = None, on_estimate: OnEstimate | None = None
    ) -> Iterator[Stages]:
        stages = replace(self.stages(Monitor(on_progress, cancel)), on_estimate=on_estimate)
        with self.world.job(), torch.no_grad(), stages.on_device():
            yield stages


def _sized_like(request: Request, latents: Latents) -> Request:
    sampled, given = latents.record.sampled, request.model_fields_set
    size = {} if given & _SIZE_FIELDS else {"width": sampled.width, "height": sampled.height}
    return request.replace(**size, **{} if "seconds" in given else {"seconds": sampled.frames / FPS})
