"""Plan an order of any kind as the pipeline will, with no weights, and foresee the record of its clip."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from h3.batch.job_rows import AnyOrder
from h3.changes import Edit, Extend, Upscale
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UpscalerConfig, read_upscaler
from h3.core.geometry import FPS
from h3.editing.edit_plan import plan_edit
from h3.editing.film import read_film_track
from h3.editing.film_plan import FilmPlan, plan_extension, plan_story
from h3.editing.source import Source
from h3.editing.take_facts import TakeFacts
from h3.editing.upscale_plan import plan_upscale
from h3.editing.windows import check_windows
from h3.parallel.world import World
from h3.planning.job import Job
from h3.record import Record, as_json, request_json, settings_json
from h3.request import Request
from h3.stages.stages import Stages
from h3.story import Story


@dataclass(frozen=True)
class Rehearsal:
    job: Job  # the last run of the model
    record: Record  # with all that `recipe_of` reads, and that the planning of a further change does
    seed: int | None  # None if one is to be drawn


def rehearse(order: AnyOrder, stages: Stages, coming: Record | None = None) -> Rehearsal:
    """Raises what the pipeline would before it loads weights. `coming` stands for a source that is not made yet."""
    alone = World()  # it plans for as many ranks, but sends them nothing, since each checks other jobs
    alone.size, alone.on_host = stages.world.size, stages.world.on_host
    stages, geometry = replace(stages, world=alone), stages.models.configs.geometry
    if isinstance(order, Request):
        return Rehearsal(*_run(order, stages), order.seed)
    if isinstance(order, Story):
        film = plan_story(order, order.seed or 0, geometry)
        job, record = _last_window(film, order, film.frames, stages)
        starts = [round(frame / FPS, 4) for frame in film.starts]
        told = {"kind": "story", "starts": starts, "story": as_json(order.replace(folder=None))}
        return Rehearsal(job, replace(record, frames=film.frames, edits=[told]), order.seed)

    if coming:
        take = TakeFacts.of_record(coming, order.source)
        source = Source(take.padded(geometry, True) if isinstance(order, Extend) else take, None, None)
    else:
        source = Source.open(order.source, stages, to_extend=isinstance(order, Extend))
    take, seed = source.facts, order.seed
    size, frames, sampled = take.size, take.frames, take.sampled
    facts: dict[str, Any]
    if isinstance(order, Edit):
        plan = plan_edit(order, take, geometry)
        job, record = _run(plan.request, stages)
        facts = plan.facts(take) | {"mask": as_json(order.mask), "strength": order.strength or 1.0}
    elif isinstance(order, Extend):
        film = plan_extension(order, take, order.seed or 0, geometry)
        added = film.frames - sampled.frames
        job, record = _last_window(film, order, added, stages)
        frames, sampled = frames + added, replace(sampled, frames=film.frames)
        facts = {"at": round(take.seconds, 4), "seconds": round(added / FPS, 4)}
        facts |= {"guides": as_json(order.guides), "track": as_json(order.sound)}
    else:
        job, record = _run(plan_upscale(order, take, geometry)[0], stages)
        size, seed = job.inputs.canvas, job.request.seed
        sampled = replace(sampled, width=size.width, height=size.height)
        facts = {"strength": order.strength, "upscaler": _upscaler(order, take, stages)}
    edits = source.history(order.kind, **facts)
    return Rehearsal(job, replace(record.framed(size, frames, sampled), edits=edits), seed)


def _run(request: Request, stages: Stages) -> tuple[Job, Record]:
    job = stages.check(request)
    made = (stages.models.configs.name, request_json(job.request), settings_json(job.settings))
    return job, Record(*made, job.inputs.canvas.width, job.inputs.canvas.height, job.inputs.frames)


def _last_window(film: FilmPlan, order: Story | Extend, frames: int, stages: Stages) -> tuple[Job, Record]:
    """All are checked. A film's record is its last window's, less the guides. `frames` are those of its track."""
    read_film_track(order.sound, frames)
    check_windows(stages, film.windows, None)
    job, record = _run(film.windows[-1].request, stages)
    return job, replace(record, request=record.request | {"guides": []})


def _upscaler(upscale: Upscale, take: TakeFacts, stages: Stages) -> str:
    """As the record names it. The published one is taken to download."""
    if isinstance(upscale.upscaler, Path):
        read_upscaler(upscale.upscaler)
        return upscale.upscaler.name
    fits = not take.scaled_down and stages.models.configs.part("vae")["latent_channels"] == UpscalerConfig.channels
    return Path(UPSCALER_FILE).name if upscale.upscaler == "auto" and fits else "pixels"
