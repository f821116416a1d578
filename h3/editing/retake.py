"""Make part of a take again."""

import logging
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import torch

from h3.changes import Edit
from h3.clip import Clip, Runs
from h3.core.geometry import Geometry
from h3.core.timeline import sound_at
from h3.editing.edit_plan import EditPlan, plan_edit
from h3.editing.source import Source
from h3.latents import Latents, OwnSound
from h3.record import as_json
from h3.sampling import LatentState
from h3.stages.decoding import DecodeVideo
from h3.stages.output import Output
from h3.stages.runs import between, each_frame, resized
from h3.stages.stages import Stages

log = logging.getLogger(__name__)


def retake(stages: Stages, edit: Edit, output: Output) -> Clip:
    source, geometry = Source.open(edit.source, stages), stages.models.configs.geometry
    take, plan = source.facts, plan_edit(edit, source.facts, geometry)
    job = stages.plan(plan.request).within_film(plan.window.start).warning(*source.warnings, *plan.warnings)
    output.check_spares(job.request.files)
    old = source.latents(stages)

    first = plan.window.start // geometry.chunk_frames * geometry.chunk_latents
    shown = slice(first, first + geometry.latent_frames(len(plan.window)))
    heard = slice(sound_at(plan.window.start), sound_at(plan.window.stop))
    audio_mask = torch.zeros(old.audio.shape[1])
    audio_mask[plan.sound.start : plan.sound.stop] = 1
    state = LatentState(
        Latents(old.video[:, shown], old.audio[:, heard], old.record),
        strength=edit.strength or 1.0,
        video_mask=torch.from_numpy(plan.cells[shown]),
        audio_mask=audio_mask[heard],
    )
    spans = plan.facts(take)
    log.info(
        "Making again: %s",
        " and ".join(
            f"the {name} from {span[0]:.2f} s to {span[1]:.2f} s"
            for name in ("picture", "sound")
            if (span := spans[name])
        ),
    )
    new = stages.sample(job, state)

    video, audio = old.video.clone(), old.audio.clone()
    video[:, shown], audio[:, heard] = new.video, new.audio
    mask = as_json(edit.mask) if isinstance(edit.mask, Path | None) else {"in_memory": True}
    facts = new.record.edits[-1] | spans | {"mask": mask, "strength": edit.strength or 1.0}
    del facts["kind"]
    # Once all of the picture has been made again, none of it comes from the source.
    pasted = bool(plan.mask) or len(plan.frames) < take.sampled.frames
    request = new.record.request
    if take.record and not plan.sound:  # the user's own track is still the clip's
        request = request | {"sound": take.record.request.get("sound")}
    record = replace(
        new.record, request=request, edits=source.history("edit", **facts), source_pixels=pasted and source.from_pixels
    )
    own = None
    if len(plan.sound) < audio.shape[1]:
        sound = source.sound(stages)
        own = OwnSound(sound.samples, sound.rate, (tuple(spans["sound"]),) if plan.sound else ())
    latents = Latents(video, audio, source.framed(record, take.frames, take.sampled), own)
    return stages.decode(latents, output, picture=partial(_pasted, source, plan, latents, geometry) if pasted else None)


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
