"""The stages of one call: plan, sample, decode and encode. `generate` and each kind of edit are recipes over these."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from h3.attention import Attention, check_attention, plan_attention
from h3.core.layout import Layout
from h3.errors import InputError
from h3.events import Monitor
from h3.expansion import Expander, runs_here
from h3.latents import Latents
from h3.models.dit.load import Loader
from h3.planning.job import Job
from h3.planning.planner import plan_job, with_more_slots
from h3.record import Record, request_json, settings_json
from h3.request import Request
from h3.sampling import LatentState, OnEstimate, OnStep
from h3.stages.allocator import this_machine
from h3.stages.loop import denoise
from h3.stages.samplers import BY_NAME
from h3.stages.start import Start
from h3.stages.vae_stages import VaeStages
from h3.stages.velocities import prepare_dit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stages(VaeStages):
    """Holds no job: each stage is given what it needs. Every rank makes the same calls."""

    on_estimate: OnEstimate | None = field(default=None, kw_only=True)

    def check(self, request: Request) -> Job:
        """Plan a request on this rank alone, with no message to the others. Raises if it cannot run here."""
        models, settings = self.models, self.settings
        models.check(settings)
        head_dim = models.configs.dit("transformer").attention_head_dim
        check_attention(settings.attention, head_dim=head_dim, dtype=models.dtype, device=models.device)
        job = plan_job(request, settings, models.configs, this_machine(models.device, self.world))
        if isinstance(job.fit, InputError):
            raise job.fit
        return job.with_linear(models.linear_for(job))

    def plan(self, request: Request) -> Job:
        """`check`, then make sure that all ranks have the same job, and give them all rank 0's choices."""
        job = self.check(request)
        # Ranks that differ in any of these would wait for one another in different collectives.
        outline = (
            job.settings.with_linear("plain"),
            self.settings.linear_layers,
            job.part,
            job.inputs.canvas,
            job.inputs.frames,
            [(item.role, item.frame) for item in job.inputs.media],
        )
        seed, linear, first = self.world.share((job.seed, self.models.linear_for(job), outline))
        if outline != first:
            raise InputError(f"Rank {self.world.rank} was given another request, or other settings, than rank 0.")
        return replace(job, seed=seed).with_linear(linear)

    def sample(self, job: Job, state: LatentState | None = None, *, on_step: OnStep | None = None) -> Latents:
        models, world, monitor = self.models, self.world, self.monitor
        models.check(job.settings)
        start = Start.of(job, state, models.configs)
        job = with_more_slots(job, slots) if (slots := start.soft_slots) else job
        log.info(job.summary)
        if start.first_step or (state and state.sigma):
            sigma, steps = start.schedule.video[start.first_step], job.steps - start.first_step
            log.info("Running the last %d of them, from a sigma of %.3f", steps, sigma)
        if job.settings.approximations:
            log.info("Approximations: %s", "; ".join(job.settings.approximations))
        warnings = _warn(job.warnings)
        # The prompt comes first, so that a wrong key or address is not found after a long download.
        prompt, notes = world.share(self._prompt(job))
        warnings += _warn(notes)
        loader = self._open(job)

        placement = job.placement
        self.make_room("encode", placement.room("encode"), job.settings)
        with self._beside(partial(models.dit, job, loader), allowed=placement.loads_early):
            conditioning = self.conditioner(prompt, job.inputs, monitor, at_once=placement.encoders_at_once)
        layout = conditioning.layout(job.geometry, job.inputs)
        self.make_room("denoise", placement.room("denoise"), job.settings)
        dit, attention = models.dit(job, loader, monitor), self.attention(job, layout)
        given, picture, sound = start.draw(conditioning, models.device)
        model = prepare_dit(dit, start, conditioning, layout, attention, given, (picture, sound), world, monitor)
        # Several ranks capture CUDA graphs, which another thread's work on the card would break.
        with self._beside(lambda _: models.load_decoders(), allowed=placement.together and world.size == 1):
            denoise(
                model,
                picture,
                sound,
                range(start.first_step, job.steps),
                job.sampler if callable(job.sampler) else BY_NAME[job.sampler],
                world=world,
                monitor=monitor,
                on_estimate=self.on_estimate,
                on_step=on_step,
                follow_first_rank=world.share(bool(on_step) or callable(job.sampler)),
            )
        if cache := model.run.cache:
            log.info("The step cache skipped %d of %d steps", len(cache.skipped), job.steps - start.first_step)
        record = Record(
            model=models.configs.name,
            request=request_json(job.request.replace(seed=job.seed, steps=job.steps, sampler=job.sampler)),
            settings=settings_json(job.settings),
            width=job.inputs.canvas.width,
            height=job.inputs.canvas.height,
            frames=job.inputs.frames,
            attention=attention.name,
            approximations=job.settings.approximations,
            expanded_prompt=prompt if job.request.expand else None,
            warnings=warnings,
            edits=start.edits,
            revisions=models.configs.revisions,
        )
        return Latents(picture.result, sound.result, record, start.own_sound)

    def attention(self, job: Job, layout: Layout) -> Attention:
        head_dim, models = job.needs.config.attention_head_dim, self.models
        return plan_attention(
            job.settings.attention,
            layout,
            steps=job.steps,
            head_dim=head_dim,
            dtype=models.dtype,
            device=models.device,
            layers=job.needs.config.num_layers,
        )

    def _beside(self, load: Callable[[Monitor], object], *, allowed: bool) -> AbstractContextManager[None]:
        """If `allowed`, load what a later stage needs during a block. A CPU would only take the time from the block."""
        ahead = allowed and self.models.device.type == "cuda"
        return self.models.background.doing(load, self.monitor) if ahead else nullcontext()

    def _open(self, job: Job) -> Loader:
        placement = job.placement
        with self.world.first_rank_first():
            loader = self.models.open_job(job, self.monitor)
        if self.models.device.type == "cuda" or placement.budget:
            log.info(placement.summary)
        return loader

    def _prompt(self, job: Job) -> tuple[str, tuple[str, ...]]:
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
            expansion = expander.expand(job.request.prompt, job.inputs, seed=job.seed, monitor=self.monitor)
        finally:
            expander.release()
        return expansion.prompt, expansion.warnings


def _warn(warnings: Iterable[str]) -> list[str]:
    for warning in (warnings := list(warnings)):
        log.warning(warning)
    return warnings
