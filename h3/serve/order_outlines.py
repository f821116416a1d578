"""What an edit, an extension, an upscale or a story amounts to, found as its recipe would find it, but with no rank."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from h3.changes import Edit, Extend, Upscale
from h3.config.settings import Settings
from h3.core.geometry import FPS, Geometry, Size
from h3.core.timeline import sound_at
from h3.editing.edit_plan import plan_edit
from h3.editing.film_plan import FilmPlan, Window, plan_extension, plan_story
from h3.editing.take_facts import TakeFacts
from h3.editing.upscale_plan import plan_upscale
from h3.errors import InputError
from h3.inputs.guides import read_own_sound
from h3.inputs.notes import Notes
from h3.request import MAX_PROMPT_CHARACTERS, Request
from h3.request_media import Guide, LatentMedia, MediaFile, Sound
from h3.serve.catalogue import Catalogue
from h3.serve.plan_cache import Plan, PlanCache
from h3.serve.titles import title
from h3.story import Story


@dataclass(frozen=True)
class Outline:
    request: Request  # what stands for the order in listings, with all that it inherits
    size: Size
    frames: int
    plans: list[Plan]  # one for each run of the model
    steps: int  # in each of those
    warnings: list[str]
    used: dict[str, Any]  # docs/api.md lists the keys

    @property
    def expected_seconds(self) -> float | None:
        """None until this card has run a job."""
        each = [(plan.job.expected_seconds or 0) * self.steps / plan.job.steps for plan in self.plans]
        return round(sum(each), 1) if all(each) else None


class Outliner:
    """Each method raises InputError for whatever a rank would refuse before it loads weights."""

    def __init__(self, catalogue: Catalogue, planner: PlanCache, settings: Settings) -> None:
        self._configs, self._geometry = catalogue.configs, catalogue.geometry
        self._planner, self._settings = planner, settings

    def generate(self, request: Request) -> Outline:
        job = (plan := self._plan(request)).job
        return Outline(request, job.inputs.canvas, job.inputs.frames, [plan], job.steps, list(job.warnings), {})

    def change(self, change: Edit | Extend | Upscale, take: TakeFacts) -> Outline:
        if isinstance(change, Edit):
            return self._edit(change, take)
        return self._extend(change, take) if isinstance(change, Extend) else self._upscale(change, take)

    def story(self, story: Story) -> Outline:
        film = plan_story(story, story.seed or 0, self._geometry)
        plans, warnings = self._film(film, story.sound, film.frames)
        words = " ".join(title(shot.prompt) for shot in story.shots)[:MAX_PROMPT_CHARACTERS]
        request = story.request(story.shots[0]).replace(prompt=words.strip() or story.shots[0].prompt)
        spans = [{key: shot[key] for key in ("shot", "start", "end")} for shot in shot_spans(story, self._geometry)]
        used = {"windows": len(plans), "shots": spans}
        return Outline(request, plans[0].job.inputs.canvas, film.frames, plans, plans[0].job.steps, warnings, used)

    def _edit(self, edit: Edit, take: TakeFacts) -> Outline:
        planned = plan_edit(edit, take, self._geometry)
        plan = self._plan(planned.request)
        used = planned.facts(take) | self._noise(plan, edit.strength or 1.0)
        warnings = [*planned.warnings, *plan.job.warnings]
        return Outline(planned.request, take.size, take.frames, [plan], used["steps"], warnings, used)

    def _upscale(self, upscale: Upscale, take: TakeFacts) -> Outline:
        request, lost = plan_upscale(upscale, take, self._geometry)
        plan = self._plan(request)
        used = self._noise(plan, upscale.strength)
        warnings = lost + [line for line in plan.job.warnings if "larger than the model was made" not in line]
        return Outline(request, plan.job.inputs.canvas, take.frames, [plan], used["steps"], warnings, used)

    def _extend(self, extend: Extend, take: TakeFacts) -> Outline:
        film = plan_extension(extend, take, extend.seed or 0, self._geometry)
        added = film.frames - take.sampled.frames
        plans, warnings = self._film(film, extend.sound, added)
        used = {"at": round(take.seconds, 4), "seconds": round(added / FPS, 4), "windows": len(plans)}
        request = film.windows[0].request
        return Outline(request, take.size, take.frames + added, plans, plans[0].job.steps, warnings, used)

    def _film(self, film: FilmPlan, track: MediaFile | Sound | None, frames: int) -> tuple[list[Plan], list[str]]:
        """`frames` is how much of the film the track is for. It adds no rows, so the windows are planned without it."""
        notes, plans = Notes(), list[Plan]()
        if track:
            read_own_sound(track, frames / FPS, notes)
        said: dict[str, str] = {}  # each warning once, under the first window that drew it
        for window in film.windows:
            request = window.request
            try:
                if window.overlap:
                    size = plans[-1].job.inputs.canvas if plans else Size(request.width or 0, request.height or 0)
                    request = request.replace(guides=[Guide(self._blank_overlap(window, size)), *request.guides])
                plans.append(self._plan(request))
            except InputError as error:
                raise InputError(f"{window.title}: {error}") from None
            for line in plans[-1].job.warnings:
                said.setdefault(line, f"{window.title}: {line}")
        return plans, [*notes.lines, *film.warnings, *said.values()]

    def _blank_overlap(self, window: Window, size: Size) -> LatentMedia:
        """As large as the end of the window before, which is all that a plan needs of it."""
        config, start, zero = self._configs.dit("transformer"), window.frames.start, np.zeros((), np.float32)
        video = (config.in_channels, *self._geometry.cells(size, window.overlap))
        audio = (2, sound_at(start + window.overlap) - sound_at(start), config.audio_in_channels)
        return LatentMedia(np.broadcast_to(zero, video), np.broadcast_to(zero, audio))

    def _noise(self, plan: Plan, strength: float) -> dict[str, Any]:
        """The steps that are run, and the noise that they start from. The ranks' own schedule needs torch."""
        settings, steps = plan.job.settings, max(1, round(strength * plan.job.steps))

        def sigma(shift: float) -> float:
            share = steps / plan.job.steps
            return round(shift * share / (1 + (shift - 1) * share), 4)

        return {
            "strength": strength,
            "steps": steps,
            "sigma": sigma(settings.video_shift or self._configs.shift("scheduler")),
            "audio_sigma": sigma(settings.audio_shift or self._configs.shift("audio_scheduler")),
        }

    def _plan(self, request: Request) -> Plan:
        plan = self._planner.plan(request, self._settings)
        if plan.job.refusal:
            raise InputError(plan.job.refusal)
        return plan


def shot_spans(story: Story, geometry: Geometry) -> list[dict[str, Any]]:
    """Each shot's number from 1, its `start` and `end` in the finished film's seconds, and the seed that it has."""
    film = plan_story(story, story.seed or 0, geometry)
    seeds = {window.scene_start + window.frames.start + window.overlap: window.request.seed for window in film.windows}
    return [
        {"shot": number, "start": round(start / FPS, 4), "end": round(end / FPS, 4), "seed": seeds[start]}
        for number, (start, end) in enumerate(pairwise([*film.starts, film.frames]), 1)
    ]
