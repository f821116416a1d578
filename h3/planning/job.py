"""A request with every default filled in and every check made, before any weights are fetched or read. No torch."""

from dataclasses import dataclass, replace
from typing import Any

from h3.checkpoint.model_configs import Part
from h3.config.linear_settings import Arithmetic
from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.inputs import Inputs, describe
from h3.planning.machine import Machine
from h3.planning.needs import Needs
from h3.planning.placement import GIB, DoesNotFit, Placement
from h3.planning.recipe import Recipe
from h3.planning.timings import expected_seconds
from h3.request import Request


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """What `h3 inspect` prints, the studio shows and `Pipeline.sample` runs."""

    recipe: Recipe
    """The request with its LoRAs found, and the settings that it will run with."""
    inputs: Inputs
    """The canvas, the number of frames, and the media as the model will get them."""
    seed: int
    """The request's, or the one that was drawn for it."""
    needs: Needs
    """The sizes from which its memory and time are worked out."""
    machine: Machine
    """The card and the memory that it was planned for."""
    fit: Placement | DoesNotFit
    """Where the weights go on this rank, or why they do not fit."""
    warnings: tuple[str, ...]
    """What was changed in the inputs, or is doubtful."""

    def __repr__(self) -> str:
        return f"<h3.Job: {self.summary}>"

    @property
    def request(self) -> Request:
        """As it was given, but for its LoRAs' whole paths."""
        return self.recipe.request

    @property
    def settings(self) -> Settings:
        """With the sampler, the steps and the shifts filled in."""
        return self.recipe.settings

    @property
    def part(self) -> Part:
        """Which of the two DiTs runs it."""
        return self.recipe.part

    @property
    def geometry(self) -> Geometry:
        """The model's sizes, such as the pixels in a latent cell."""
        return self.needs.geometry

    @property
    def steps(self) -> int:
        """Forward passes of the DiT."""
        return self.settings.steps

    @property
    def sampler(self) -> Any:
        """A name, or the user's own function."""
        return self.request.sampler if callable(self.request.sampler) else self.settings.sampler

    @property
    def placement(self) -> Placement:
        """Raises the refusal, if the job does not fit."""
        if isinstance(self.fit, DoesNotFit):
            raise self.fit
        return self.fit

    @property
    def refusal(self) -> str | None:
        """Why the job does not fit, and what would."""
        return str(self.fit) if isinstance(self.fit, DoesNotFit) else None

    @property
    def expected_seconds(self) -> float | None:
        """None until this card has run a job."""
        card = self.machine.card
        return expected_seconds(card, self.needs, self.placement) if card and not self.refusal else None

    @property
    def summary(self) -> str:
        """One line: the task, the size, the steps and the seed."""
        sampler = (
            "" if self.sampler == "euler" else " of your sampler" if callable(self.sampler) else f" of {self.sampler}"
        )
        size = f"{self.inputs.canvas}, {self.inputs.frames} frames"
        return f"{self.request.task}, {size}, {self.steps} steps{sampler}, seed {self.seed}"

    def within_film(self, start: int) -> "Job":
        """This job as one window of a longer film, which begins at the film's frame `start`."""
        return replace(self, inputs=replace(self.inputs, start=start))

    def with_linear(self, arithmetic: Arithmetic) -> "Job":
        """With its `auto` linear layers settled. All that `auto` chooses from fit the same plan."""
        settings = self.settings.with_linear(arithmetic)
        return replace(
            self, recipe=replace(self.recipe, settings=settings), needs=replace(self.needs, settings=settings)
        )

    def warning(self, *warnings: str) -> "Job":
        """This job, with these warnings before its own."""
        return replace(self, warnings=(*warnings, *self.warnings))

    def to_json(self) -> dict[str, Any]:
        """What `h3 inspect` prints."""
        plan: dict[str, Any] = {"card": self.machine.card, "device": "cpu" if self.machine.cpu else "cuda"}
        if self.refusal:
            plan |= {"fits": False, "reason": self.refusal}
        else:
            placement, split, seconds = self.placement, self.placement.split, self.expected_seconds
            plan |= {
                "fits": True,
                "blocks": {"resident": split.resident, "pinned": split.pinned, "mapped": placement.mapped},
                "chunks": split.chunks,
                "gpu_budget_gib": placement.budget and round(placement.budget / GIB, 2),
                "gpu_gib": round(placement.gpu_bytes / GIB, 2),
                "gpu_gib_by_stage": {stage: round(nbytes / GIB, 2) for stage, nbytes in placement.peaks.items()},
                "host_gib": round(placement.host_bytes / GIB, 2),
                "expected_seconds": seconds and round(seconds, 1),
            }
        return describe(self.request, self.inputs, self.geometry) | {
            "sampler": "your own" if callable(self.sampler) else self.sampler,
            "steps": self.steps,
            "loras": self.recipe.lora_lines,
            "plan": plan,
            "warnings": list(self.warnings),
        }
