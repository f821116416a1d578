"""h3 inspect."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from h3.checkpoint.model_configs import RELEASED
from h3.cli.flags import Config, Device, Model, ModelFlags, Preset, RequestFlags, model_flags, request_flags
from h3.config.presets import load_settings


@request_flags
@model_flags
def inspect(
    flags: RequestFlags,
    machine: ModelFlags,
    model: Model = RELEASED,
    preset: Preset = None,
    config: Config = None,
    gpus: Annotated[int, Option(min=1, max=64, help="Plan for this many GPUs.")] = 1,
    device: Device = None,
    out_dir: Annotated[Path | None, Option(help="Write the inputs here, as the model will get them.")] = None,
) -> None:
    """Show what a request amounts to and what it will take, with no weights and no network."""
    from h3.inputs import write_inputs
    from h3.planning.capacity import find_for_machine
    from h3.planning.machine import Machine
    from h3.planning.planner import plan_job

    request, settings = flags.request(), load_settings(preset, config, **machine.overrides())
    # A budget for a GPU asks about a GPU, whether or not this machine has one.
    here = Machine.detect(device or ("cuda" if settings.memory.max_gpu else None), gpus=gpus)
    job = plan_job(request, settings, find_for_machine(model, settings, device, offline=True), here)
    if out_dir:
        write_inputs(job.inputs, job.geometry, out_dir)
    print(json.dumps(job.to_json(), indent=2))
