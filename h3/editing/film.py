"""Stories and extensions: windows joined as latents, and decoded as one."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from h3.changes import Extend
from h3.clip import Clip, Runs
from h3.core.geometry import FPS, Geometry
from h3.core.timeline import sound_at
from h3.editing.film_plan import FilmPlan, plan_extension, plan_story
from h3.editing.retake import decode_span
from h3.editing.source import Source
from h3.editing.windows import Shelf, check_windows, sample_windows
from h3.inputs.guides import read_own_sound
from h3.inputs.notes import Notes
from h3.latents import Latents, OwnSound
from h3.media.sound import convert_sound
from h3.record import as_json
from h3.request import MediaFile, Sound
from h3.stages.decoding import DecodeVideo
from h3.stages.output import Output
from h3.stages.runs import resized
from h3.stages.stages import Stages
from h3.story import Story

log = logging.getLogger(__name__)


def make_story(stages: Stages, story: Story, output: Output) -> Clip:
    shelf = Shelf(None if stages.world.rank else story.folder or _beside(output))
    seed = stages.world.share(shelf.seed(story.seed))
    plan = plan_story(story, seed, stages.models.configs.geometry)
    track, notes = _track(story.sound, plan.frames)
    check_windows(stages, plan.windows, track)
    shelf.open(seed if story.seed is None else None)
    film, _ = _joined(stages, plan, None, track, shelf, notes)

    told = as_json(story.replace(seed=seed, folder=None))
    request = film.record.request | {"seed": seed, "guides": [], "sound": told["sound"]}
    edits = [{"kind": "story", "windows": len(plan.windows), "story": told}]
    own = OwnSound.until(track, plan.frames / FPS) if track else None
    return stages.decode(
        replace(film, record=replace(film.record, request=request, edits=edits), own_sound=own), output
    )


def extend_take(stages: Stages, extend: Extend, output: Output) -> Clip:
    source, geometry = Source.open(extend.source, stages, ends_with_latents=True), stages.models.configs.geometry
    take, sampled, shelf = source.facts, source.facts.sampled, Shelf(_beside(output))
    seed = stages.world.share(shelf.seed(extend.seed))
    plan = plan_extension(extend, take, seed, geometry)
    output.check_spares(plan.windows[0].request.files)
    added = plan.frames - sampled.frames
    new_track, notes = _track(extend.sound, added)
    check_windows(
        stages,
        plan.windows,
        new_track
        and Sound(
            np.pad(new_track.samples, ((0, 0), (round(sampled.frames / FPS * new_track.rate), 0))), new_track.rate
        ),
    )
    shelf.open(seed if extend.seed is None else None)

    old, sound = source.latents(stages), source.sound(stages)
    sound = _followed_by(sound, take.frames, new_track)
    track = new_track and Sound(
        np.pad(sound.samples, ((0, 0), (round(sampled.lead / FPS * sound.rate), 0))), sound.rate
    )
    film, keys = _joined(stages, plan, old, track, shelf, [*source.warnings, *notes])

    frames = take.frames + added
    record = replace(
        film.record,
        request=film.record.request | {"seed": seed, "guides": [], "sound": None},
        edits=source.history(
            "extend",
            at=round(take.seconds, 4),
            seconds=round(added / FPS, 4),
            windows=len(plan.windows),
            guides=as_json(extend.guides),
            track=as_json(extend.sound),
        ),
        source_pixels=source.from_pixels,
    )
    # Sound that the model made is decoded as one with the new sound, and needs no fade.
    plain = source.kept and not source.kept.own_sound and not new_track
    film = Latents(
        film.video,
        film.audio,
        source.framed(record, frames, replace(sampled, frames=plan.frames)),
        None if plain else OwnSound.until(sound, frames / FPS),
    )
    clip = stages.decode(
        film, output, picture=partial(_after_source, source, film, geometry) if source.from_pixels else None
    )
    shelf.clear(keys)
    return clip


def _beside(output: Output) -> Path | None:
    return output.path and output.path.with_suffix(".windows")


def _track(given: MediaFile | Sound | None, frames: int) -> tuple[Sound | None, list[str]]:
    notes = Notes()
    return None if given is None else read_own_sound(given, frames / FPS, notes)[1], list(notes.lines)


def _followed_by(sound: Sound, frames: int, track: Sound | None) -> Sound:
    """A source's sound, exactly as long as its frames, and then the track, at the higher of their rates."""
    rate = max(sound.rate, track.rate if track else 0)
    parts = [convert_sound(part.samples, part.rate, rate, lambda _: None) for part in (sound, track) if part]
    length = round(frames / FPS * rate)
    parts[0] = np.pad(parts[0][:, :length], ((0, 0), (0, max(0, length - parts[0].shape[1]))))
    return Sound(np.concatenate(parts, 1), rate)


def _joined(
    stages: Stages, plan: FilmPlan, before: Latents | None, track: Sound | None, shelf: Shelf, notes: Iterable[str]
) -> tuple[Latents, list[str]]:
    """The film, with its last window's record, and the windows' keys."""
    geometry, warnings, keys = stages.models.configs.geometry, [*notes, *plan.warnings], []
    for warning in warnings:
        log.warning(warning)
    videos, audios = ([before.video], [before.audio]) if before else ([], [])
    said: dict[str, str] = {}  # each warning once, under the first window that drew it
    for window, (key, made, video, audio) in zip(
        plan.windows, sample_windows(stages, plan.windows, before, track, shelf), strict=True
    ):
        if videos and not window.overlap:  # a cut
            videos[-1] = videos[-1][:, : -geometry.latent_frames(geometry.chunk_latents)]
            audios[-1] = _ending_at(audios, sound_at(window.scene_start))
        videos.append(video)
        audios.append(audio)
        keys.append(key)
        record = made.record
        for line in record.warnings:
            if not line.startswith("the sound:"):  # about this window's part of the track
                said.setdefault(line, f"{window.title}: {line}")
    audios[-1] = _ending_at(audios, sound_at(plan.frames))
    record = replace(record, frames=plan.frames, warnings=[*warnings, *said.values()])
    return Latents(torch.cat(videos, 1), torch.cat(audios, 1), record), keys


def _ending_at(audios: list[Tensor], end: int) -> Tensor:
    """The last piece, so that all of them come to `end` latents. Scenes round their lengths alone, so one may lack."""
    length = end - sum(audio.shape[1] for audio in audios[:-1])
    return audios[-1][:, torch.arange(length).clamp(max=audios[-1].shape[1] - 1)]


def _after_source(source: Source, film: Latents, geometry: Geometry, decode: DecodeVideo) -> Runs:
    added = range(source.facts.sampled.frames, film.record.sampled.frames)
    return chain(source.frames(decode), resized(decode_span(film, added, geometry, decode), source.facts.size))
