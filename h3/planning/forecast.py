"""What a job would take, for `h3 inspect` and the studio. No torch, no CUDA context, no network and no weights."""

import os
from dataclasses import dataclass
from typing import Any

from h3.checkpoint.model_configs import ModelConfigs, find_model
from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.inputs import Inputs, describe, prepare_inputs
from h3.planning.machine import Machine
from h3.planning.placement import GIB, DoesNotFit, Placement, place
from h3.planning.recipe import Recipe, settle
from h3.planning.sizing import measure
from h3.planning.timings import expected_seconds
from h3.request import Request

Model = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Forecast:
    recipe: Recipe
    inputs: Inputs
    geometry: Geometry
    card: str | None
    placement: Placement | None
    refusal: str | None  # why there is no placement, and what would fit
    seconds: float | None  # None until this card has run a job

    @property
    def request(self) -> Request:
        return self.recipe.request

    @property
    def steps(self) -> int:
        return self.recipe.settings.steps

    @property
    def warnings(self) -> list[str]:
        return [*self.inputs.warnings, *self.recipe.warnings]

    def to_json(self) -> dict[str, Any]:
        plan: dict[str, Any] = {"card": self.card, "fits": self.placement is not None}
        if placement := self.placement:
            split = placement.split
            plan |= {
                "blocks": {"resident": split.resident, "pinned": split.pinned, "mapped": placement.mapped},
                "chunks": split.chunks,
                "gpu_budget_gib": placement.budget and round(placement.budget / GIB, 2),
                "gpu_gib": round(placement.gpu_bytes / GIB, 2),
                "gpu_gib_by_stage": {stage: round(nbytes / GIB, 2) for stage, nbytes in placement.peaks.items()},
                "host_gib": round(placement.host_bytes / GIB, 2),
                "expected_seconds": self.seconds and round(self.seconds, 1),
            }
        else:
            plan["reason"] = self.refusal
        extra = {"steps": self.steps, "loras": self.recipe.lora_lines, "plan": plan, "warnings": self.warnings}
        return describe(self.request, self.inputs, self.geometry) | extra


def forecast_job(
    request: Request,
    settings: Settings,
    model: Model,
    *,
    gpus: int = 1,
    idle: bool = False,
    inputs: Inputs | None = None,
    machine: Machine | None = None,
) -> Forecast:
    """`idle` plans for the whole card. `inputs`, if given, are those of `recipe_request(request, ...)`.

    With no card in sight, the plan is for one of any size or of the size of the budget.
    """
    configs, machine = _configs(model, settings), machine or Machine.detect(idle=idle)
    if settings.fp8 == "auto":
        settings = settings.replace(fp8=machine.card is None or machine.capability >= (8, 9))
    recipe = settle(request, settings, configs)
    inputs = inputs or prepare_inputs(recipe.request, configs.geometry)
    needs = measure(recipe, inputs, configs, item=4 if settings.dtype == "float32" else 2, gpus=gpus)
    try:
        placement = place(needs, machine)
    except DoesNotFit as refusal:
        return Forecast(recipe, inputs, configs.geometry, machine.card, None, str(refusal), None)
    seconds = expected_seconds(machine.card, needs, placement) if machine.card else None
    return Forecast(recipe, inputs, configs.geometry, machine.card, placement, None, seconds)


def recipe_request(request: Request, settings: Settings, model: Model) -> Request:
    """`request` as it will run: its LoRAs found, and the reference size that a turbo LoRA wants."""
    return settle(request, settings, _configs(model, settings)).request


def _configs(model: Model, settings: Settings) -> ModelConfigs:
    return find_model(model, offline=True, files=settings.files)
