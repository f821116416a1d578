"""A request with every default filled in and every check made, before any weights are fetched or read."""

import secrets
from dataclasses import dataclass

import torch

from h3.attention import check_attention
from h3.config.settings import Settings
from h3.dit.linear import check_fp8
from h3.errors import InputError
from h3.inputs import Inputs, prepare_inputs
from h3.model_configs import ModelConfigs, Part, dit_part
from h3.request import Request
from h3.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Job:
    request: Request
    settings: Settings
    inputs: Inputs
    part: Part  # which of the two DiTs
    schedule: Schedule
    seed: int
    warnings: tuple[str, ...] = ()


def plan_job(
    request: Request, settings: Settings, configs: ModelConfigs, device: torch.device, dtype: torch.dtype, gpus: int = 1
) -> Job:
    if not isinstance(request, Request):
        raise InputError(f"Expected an h3.Request, such as h3.Request(prompt=...), not {type(request).__name__}.")
    if request.loras:
        raise InputError("This release of h3 cannot apply LoRAs.")
    part = dit_part(request.task)
    config = configs.dit(part)
    check_attention(settings.attention, head_dim=config.attention_head_dim, dtype=dtype, device=device)
    if settings.fp8:
        check_fp8(config, dtype, device)
    schedule = Schedule.shifted(
        request.steps or settings.steps,
        settings.video_shift or configs.shift("scheduler"),
        settings.audio_shift or configs.shift("audio_scheduler"),
    )
    seed = secrets.randbits(32) if request.seed is None else request.seed
    inputs = prepare_inputs(request, configs.geometry)
    return Job(request, settings, inputs, part, schedule, seed, inputs.warnings)
