"""Make part of a take again."""

import logging
import zlib
from dataclasses import replace
from functools import partial
from itertools import islice, repeat

import numpy as np
import torch

from h3.changes import Edit
from h3.clip import Clip, Runs
from h3.core.geometry import Geometry
from h3.core.timeline import latent_at, sound_at
from h3.editing.edit_plan import EditPlan, plan_edit
from h3.editing.source import Source, check_ranks_alike, start_of
from h3.latents import Latents, OwnSound
from h3.planning.job import Job
from h3.record import as_json
from h3.sampling import LatentState
from h3.stages.decoding import DecodeVideo
from h3.stages.destination import Output
from h3.stages.runs import between, each_frame, resized
from h3.stages.stages import Stages

log = logging.getLogger(__name__)


def retake(stages: Stages, edit: Edit, output: Output) -> Clip:
    source, geometry = Source.open(edit.source, stages), stages.models.configs.geometry
    take, plan = source.facts, plan_edit(edit, source.facts, geometry)
    check_ranks_alike(stages.world, plan.window, plan.frames, plan.sound, edit.strength, zlib.crc32(plan.cells.data))
    job = stages.plan(plan.request).within_film(plan.window.start).warning(*source.warnings, *plan.warnings)
    output.check_spares([*job.request.files, *source.files])
    spans, strength = plan.facts(take), edit.strength or 1.0
    for name in ("picture", "sound"):
        if spans[name]:
            log.info("Making the %s again from %.2f s to %.2f s", name, *spans[name])
    new = _sampled_again(stages, job, plan, source.latents(stages), strength)

    # Once all of the picture or the sound has been made again, none of it comes from the source.
    pasted = bool(plan.mask) or len(plan.frames) < take.sampled.frames
    own = None
    if len(plan.sound) < new.audio.shape[1]:
        sound = source.sound(stages)
        own = OwnSound(sound.samples, sound.rate, (tuple(spans["sound"]),) if plan.sound else ())
    facts = spans | {"mask": as_json(edit.mask), "strength": strength, "silent": not (take.has_sound or plan.sound)}
    record = replace(
        new.record.framed(take.size, take.frames, take.sampled),
        request=new.record.request | {"sound": take.track if own else None},
        edits=source.history("edit", **start_of(new.record), **facts),
        source_pixels=pasted and source.from_pixels,
    )
    latents = Latents(new.video, new.audio, record, own)
    return stages.decode(latents, output, picture=partial(_pasted, source, plan, latents, geometry) if pasted else None)


def _sampled_again(stages: Stages, job: Job, plan: EditPlan, old: Latents, strength: float) -> Latents:
    """All of `old`, with the plan's window replaced, and the record of that run."""
    first = latent_at(plan.window.start, job.geometry)
    seen = slice(first, first + job.geometry.latent_frames(len(plan.window)))
    heard = slice(sound_at(plan.window.start), sound_at(plan.window.stop))
    audio_mask = torch.zeros(old.audio.shape[1])
    audio_mask[plan.sound.start : plan.sound.stop] = 1
    window = Latents(old.video[:, seen], old.audio[:, heard], old.record)
    cells = torch.from_numpy(plan.cells[seen])
    new = stages.sample(job, LatentState(window, strength=strength, video_mask=cells, audio_mask=audio_mask[heard]))
    video, audio = old.video.clone(), old.audio.clone()
    video[:, seen], audio[:, heard] = new.video, new.audio
    return Latents(video, audio, new.record)


def _pasted(source: Source, plan: EditPlan, latents: Latents, geometry: Geometry, decode: DecodeVideo) -> Runs:
    """The source's frames, with the new ones in the span and under the mask.

    The decoder reads round about each latent, so even held latents would decode a little differently near new ones.
    """
    take, lead = source.facts, source.facts.sampled.lead
    span = range(max(0, plan.frames.start - lead), min(take.frames, plan.frames.stop - lead))
    new = each_frame(
        resized(decode_span(latents, range(span.start + lead, span.stop + lead), geometry, decode), take.size)
    )
    weights = islice(plan.mask.weights(take.size), span.start, None) if plan.mask else repeat(np.ones((1, 1)))
    first = 0
    for run in source.frames(decode):
        if inside := range(max(span.start, first), min(span.stop, first + len(run))):
            run = run.copy()
            for frame in inside:
                run[frame - first] = np.where(next(weights)[..., None] > 0, next(new), run[frame - first])
        first += len(run)
        yield run


def decode_span(latents: Latents, frames: range, geometry: Geometry, decode: DecodeVideo) -> Runs:
    """The very frames that decoding all would give. A chunk fades in from the one before, so that is decoded too."""
    size, tail = geometry.chunk_frames, geometry.chunk_latents
    first, end = max(0, frames.start // size - 1), -(-frames.stop // size)
    video = latents.video[:, first * tail : geometry.latent_frames(end * size + tail)]
    yield from between(decode(video), range(frames.start - first * size, frames.stop - first * size))
