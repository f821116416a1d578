"""Load once, generate many."""

import logging
import os
import secrets
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from h3.attention import Attention, plan_attention
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.checkpoint.opening import open_files
from h3.clip import Clip
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.geometry import Size
from h3.core.layout import Layout
from h3.core.paths import typed_path
from h3.errors import Cancelled, DecodeError, InputError, one_line
from h3.events import Flag, Monitor, Progress
from h3.expansion import Expander, runs_here
from h3.latents import Latents
from h3.media import check_mp4
from h3.parallel.devices import choose_device
from h3.parallel.ranks import RankError
from h3.parallel.world import World
from h3.planning.job import Job, plan_job
from h3.record import Record, request_json, settings_json
from h3.request import Request
from h3.stages.conditioning import Conditioner
from h3.stages.decoding import decode
from h3.stages.loop import OnEstimate, denoise
from h3.stages.residency import Models

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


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
            return cls(Models(configs, open_files, device, settings), settings, world)

    def generate(
        self,
        request: Request,
        *,
        output: AnyPath | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        cancel: Flag | None = None,
        on_estimate: OnEstimate | None = None,
    ) -> Clip:
        """Make a clip. With `output`, its MP4 is encoded while it is decoded, which is quicker than `Clip.save`."""
        with self._working():
            monitor, job = Monitor(on_progress, cancel), self._plan(request)
            target = self._target(output, request.files)
            clip = self._decode_or_keep(self._sample(job, monitor, on_estimate), target, monitor)
            if self.world.rank == 0:
                self.models.finish(monitor)
            return clip

    def decode(
        self,
        latents: Latents,
        *,
        output: AnyPath | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        cancel: Flag | None = None,
        keep: bool = False,
    ) -> Clip:
        """Finish a job from its latents. Only the VAEs are loaded. With `keep`, a failure is as in `generate`."""
        with self._working():
            monitor, target = Monitor(on_progress, cancel), self._target(output)
            self._check_latents(latents)
            self.models.open("vae", "audio_vae", monitor=monitor)
            if keep:
                return self._decode_or_keep(latents, target, monitor)
            return decode(self.models, latents, target, self.world, monitor)

    @contextmanager
    def _working(self) -> Iterator[None]:
        device = self.models.device  # Triton launches on the current device, whichever holds the tensors
        with self.world.job(), torch.no_grad(), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield

    def _target(self, output: AnyPath | None, inputs: Iterable[Path] = ()) -> Path | None:
        if output is None or self.world.rank:
            return None
        check_mp4(output, inputs)
        return typed_path(output)

    def _plan(self, request: Request) -> Job:
        models = self.models
        models.check(self.settings)
        job = plan_job(request, self.settings, models.configs, models.device, models.dtype, self.world)
        # Ranks that differ in any of these would wait for one another in different collectives.
        outline = (job.settings, job.schedule, job.part, job.inputs.canvas, job.inputs.frames, job.inputs.labels)
        seed, first = self.world.share((job.seed, outline))
        if outline != first:
            raise InputError(f"Rank {self.world.rank} was given another request, or other settings, than rank 0.")
        return replace(job, seed=seed)

    def _open(self, job: Job, monitor: Monitor) -> None:
        """The first rank goes first: it alone then downloads to its host, and a cancel stops that."""
        if self.world.rank == 0:
            self.models.begin(job, monitor)
        self.world.agree()
        if self.world.rank:
            self.models.begin(job, monitor)

    def _prompt(self, job: Job, monitor: Monitor) -> tuple[str, tuple[str, ...]]:
        """What the model is to read, and the expander's warnings."""
        if not job.request.expand:
            return job.request.prompt, ()
        settings = job.settings.expansion
        if runs_here(settings, job.request.prompt):
            self.models.release()  # the language model spreads over every rank's card
            self.world.agree()
        if self.world.rank:
            return job.request.prompt, ()
        expander = Expander(settings)
        try:
            expansion = expander.expand(job.request.prompt, job.inputs, seed=job.seed, monitor=monitor)
        finally:
            expander.release()
        return expansion.prompt, expansion.warnings

    def _sample(self, job: Job, monitor: Monitor, on_estimate: OnEstimate | None) -> Latents:
        models, configs, request = self.models, self.models.configs, job.request
        settings, inputs, schedule, seed = job.settings, job.inputs, job.schedule, job.seed
        log.info(
            "%s, %s, %d frames, %d steps, seed %d", request.task, inputs.canvas, inputs.frames, schedule.steps, seed
        )
        if settings.approximations:
            log.info("Approximations: %s", "; ".join(settings.approximations))
        warnings = _warn(job.warnings)
        # The prompt comes first, so that a wrong key or address is not found after a long download.
        prompt, notes = self.world.share(self._prompt(job, monitor))
        warnings += _warn(notes)
        self._open(job, monitor)

        conditioning = self._conditioner(prompt, inputs, monitor)
        layout = conditioning.layout(configs.geometry, inputs.canvas, inputs.frames)
        dit = models.dit(job, monitor)
        attention = self._attention(job, layout)
        video, audio = denoise(
            dit,
            conditioning,
            layout,
            schedule,
            attention,
            seed=seed,
            settings=settings,
            world=self.world,
            monitor=monitor,
            on_estimate=on_estimate,
        )
        record = Record(
            model=configs.name,
            request=request_json(job.request) | {"seed": seed, "steps": schedule.steps},
            settings=settings_json(settings),
            width=inputs.canvas.width,
            height=inputs.canvas.height,
            frames=inputs.frames,
            attention=attention.name,
            approximations=settings.approximations,
            expanded_prompt=prompt if request.expand else None,
            warnings=warnings,
        )
        return Latents(video, audio, record)

    def _attention(self, job: Job, layout: Layout) -> Attention:
        return plan_attention(
            job.settings.attention,
            layout,
            steps=job.schedule.steps,
            head_dim=job.needs.config.attention_head_dim,
            dtype=self.models.dtype,
            device=self.models.device,
        )

    def _check_latents(self, latents: Latents) -> None:
        configs, record = self.models.configs, latents.record
        geometry, size = configs.geometry, Size(record.width, record.height)
        grid = size.height // geometry.latent_scale, size.width // geometry.latent_scale
        video = (configs.part("vae")["latent_channels"], geometry.latent_frames(record.frames), *grid)
        audio = (2, geometry.audio_latents(record.frames), configs.part("audio_vae")["latent_channels"])
        if latents.video.shape != video or latents.audio.shape != audio:
            raise InputError(f"These latents were made with {record.model}, and do not fit {configs.name}.")

    def _decode_or_keep(self, latents: Latents, output: Path | None, monitor: Monitor) -> Clip:
        """Minutes of sampling must outlive a failed decode, so the latents are on disk until the clip is whole."""
        kept: Path = self.world.share(None if self.world.rank else _keep(latents, output))
        advice = f"The latents are kept: run `h3 decode {shlex.quote(str(kept))}`."
        try:
            clip = decode(self.models, latents, output, self.world, monitor)
            self.world.agree()
        except Cancelled:
            kept.unlink(missing_ok=True)
            raise
        except (DecodeError, RankError):  # from another rank
            raise
        except (KeyboardInterrupt, SystemExit):
            log.warning(advice)
            raise
        except Exception as error:
            raise DecodeError(f"Decoding failed: {one_line(error).rstrip('.')}. {advice}", kept) from error
        kept.unlink(missing_ok=True)
        return clip


def _keep(latents: Latents, output: Path | None) -> Path:
    """Beside the output, where they are found after a kill; failing that, in the temporary folder."""
    if output:
        with suppress(OSError, InputError):
            latents.save(path := output.with_suffix(".latents.safetensors"))
            return path
    latents.save(path := Path(tempfile.gettempdir()) / f"h3-{secrets.token_hex(8)}.latents.safetensors")
    return path


def _warn(warnings: tuple[str, ...]) -> list[str]:
    for warning in warnings:
        log.warning(warning)
    return list(warnings)
