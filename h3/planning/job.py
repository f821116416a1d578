"""A request with every default filled in and every check made, before any weights are fetched or read."""

import secrets
from dataclasses import dataclass, replace

import torch

from h3.attention import check_attention
from h3.checkpoint.model_configs import ModelConfigs, Part, dit_part
from h3.config.settings import Settings
from h3.core.schedule import Schedule
from h3.errors import InputError
from h3.inputs import Inputs, prepare_inputs
from h3.models.dit.linear import check_fp8
from h3.parallel.world import World
from h3.planning.machine import Machine, host_available
from h3.planning.needs import Needs
from h3.planning.placement import CONTEXT, Placement, place
from h3.planning.recipe import Recipe, settle
from h3.planning.sizing import measure
from h3.request import Request


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    inputs: Inputs
    schedule: Schedule
    seed: int
    needs: Needs
    placement: Placement  # this rank's own
    warnings: tuple[str, ...]

    @property
    def request(self) -> Request:
        return self.recipe.request

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def part(self) -> Part:
        return self.recipe.part


def draw_seed() -> int:
    return secrets.randbits(32)


def plan_job(
    request: Request,
    settings: Settings,
    configs: ModelConfigs,
    device: torch.device,
    dtype: torch.dtype,
    world: World | None = None,
) -> Job:
    world = world or World()
    if not isinstance(request, Request):
        raise InputError(f"Expected an h3.Request, such as h3.Request(prompt=...), not {type(request).__name__}.")
    config, notes = configs.dit(dit_part(request.task)), []
    check_attention(settings.attention, head_dim=config.attention_head_dim, dtype=dtype, device=device)
    if settings.fp8:
        try:
            check_fp8(config, dtype, device)
        except InputError as error:
            if settings.fp8 != "auto":
                raise
            notes.append(str(error).replace("Set fp8 = false.", "The linear layers run without it."))
        settings = settings.replace(fp8=not notes)
    recipe = settle(request, settings, configs)
    schedule = Schedule.shifted(
        recipe.settings.steps,
        recipe.settings.video_shift or configs.shift("scheduler"),
        recipe.settings.audio_shift or configs.shift("audio_scheduler"),
    )
    seed = draw_seed() if request.seed is None else request.seed
    inputs = prepare_inputs(recipe.request, configs.geometry)
    needs = replace(measure(recipe, inputs, configs, item=dtype.itemsize, gpus=world.size), on_host=world.on_host)
    placement = place(needs, this_machine(device), context=CONTEXT if device.type == "cuda" else 0)
    return Job(recipe, inputs, schedule, seed, needs, placement, (*inputs.warnings, *recipe.warnings, *notes))


def this_machine(device: torch.device) -> Machine:
    """What this process holds on the card counts as free, so that a second job gets the plan of the first."""
    if device.type != "cuda":
        return Machine(host_bytes=host_available(own=True))
    ours = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) + CONTEXT
    name, capability = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    return Machine(name, capability, ours, host_available(own=True))
