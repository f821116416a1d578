"""The one way from a Request to a Job. No torch, no CUDA context, no network and no weights."""

from collections.abc import Callable
from dataclasses import replace

from h3.checkpoint.model_configs import ModelConfigs, dit_part
from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.errors import InputError
from h3.inputs import Inputs, prepare_inputs
from h3.planning.job import Job
from h3.planning.linear_choice import settle_decoder, settle_linear
from h3.planning.machine import Machine
from h3.planning.needs import Needs
from h3.planning.placement import DoesNotFit, Placement, place
from h3.planning.recipe import settle
from h3.planning.sizing import measure
from h3.request import Request, draw_seed

_CPU_FLOPS = 1e11  # a second, in float32: about what a laptop reaches
_LONG_WAIT = 600  # seconds


def plan_job(
    request: Request,
    settings: Settings,
    configs: ModelConfigs,
    machine: Machine,
    prepare: Callable[[Request, Geometry], Inputs] = prepare_inputs,
) -> Job:
    """Bad input raises InputError. A job that is only too large for the machine is returned, with its `refusal`.

    `prepare` decodes the request's media. The server gives its own, which remembers them.
    """
    if not isinstance(request, Request):
        raise InputError(f"Expected an h3.Request, such as h3.Request(prompt=...), not {type(request).__name__}.")
    settings, notes = settle_linear(configs.dit(dit_part(request.task)), settings, machine)
    settings, decoder_notes = settle_decoder(settings, machine)
    notes += decoder_notes
    recipe = settle(request, settings, configs)
    inputs = prepare(recipe.request, configs.geometry)
    needs = measure(recipe, inputs, configs, machine)
    if machine.cpu and (seconds := needs.sampling_flops() * machine.gpus / _CPU_FLOPS) > _LONG_WAIT:
        wait = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        notes.append(f"This job will run on the CPU, and take very roughly {wait}. A smaller, shorter clip is quicker.")
    seed = draw_seed() if request.seed is None else request.seed
    return Job(recipe, inputs, seed, needs, machine, _fit(needs, machine), (*inputs.warnings, *recipe.warnings, *notes))


def with_more_slots(job: Job, count: int) -> Job:
    """The job, planned again with `count` more sets of AdaLN values in host memory."""
    return with_needs(job, replace(job.needs, slots=job.needs.slots + count))


def with_needs(job: Job, needs: Needs) -> Job:
    return replace(job, needs=needs, fit=_fit(needs, job.machine))


def _fit(needs: Needs, machine: Machine) -> Placement | DoesNotFit:
    try:
        return place(needs, machine)
    except DoesNotFit as refusal:
        return refusal
