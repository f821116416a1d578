"""A story: windows joined as latents, and decoded as one."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from h3.clip import Clip
from h3.core.geometry import FPS
from h3.core.timeline import sound_at
from h3.editing.film_plan import FilmPlan, plan_story
from h3.editing.shelf import Shelf
from h3.editing.windows import check_windows, sample_windows
from h3.inputs.guides import read_own_sound
from h3.inputs.notes import Notes
from h3.latents import Latents, OwnSound
from h3.record import as_json
from h3.request import MediaFile, Sound
from h3.stages.destination import Output
from h3.stages.stages import Stages
from h3.story import Story

log = logging.getLogger(__name__)


def make_story(stages: Stages, story: Story, output: Output) -> Clip:
    shelf = Shelf(None if stages.world.rank else story.folder or output.beside(".windows"))
    seed = stages.world.share(shelf.seed(story.seed))
    plan = plan_story(story, seed, stages.models.configs.geometry)
    track, notes = read_film_track(story.sound, plan.frames)
    check_windows(stages, plan.windows, track)
    shelf.open(seed if story.seed is None else None)
    film, _ = join_windows(stages, plan, None, track, shelf, notes)

    told, starts = as_json(story.replace(seed=seed, folder=None)), [round(frame / FPS, 4) for frame in plan.starts]
    record = replace(
        film.record,
        request=film.record.request | {"seed": seed, "guides": [], "sound": told["sound"]},
        edits=[{"kind": "story", "windows": len(plan.windows), "starts": starts, "story": told}],
    )
    own = OwnSound.until(track, plan.frames / FPS) if track else None
    return stages.decode(Latents(film.video, film.audio, record, own), output)


def read_film_track(given: MediaFile | Sound | None, frames: int) -> tuple[Sound | None, list[str]]:
    """No more of it than these frames last, and warnings."""
    notes = Notes()
    return None if given is None else read_own_sound(given, frames / FPS, notes)[1], list(notes.lines)


def join_windows(
    stages: Stages, plan: FilmPlan, before: Latents | None, track: Sound | None, shelf: Shelf, notes: Iterable[str]
) -> tuple[Latents, list[str | None]]:
    """`before` and the plan's windows as one film, with the last window's record; and the windows' keys."""
    geometry, warnings, keys = stages.models.configs.geometry, [*notes, *plan.warnings], []
    for warning in warnings:
        log.warning(warning)
    videos, audios = ([before.video], [before.audio]) if before else ([], [])
    said: dict[str, str] = {}  # each warning once, under the first window that drew it
    for window, key, added in sample_windows(stages, plan.windows, before, track, shelf):
        if videos and not window.overlap:  # a cut, which falls where the last chunk of the scene before starts
            videos[-1] = videos[-1][:, : -geometry.latent_frames(geometry.chunk_latents)]
            audios[-1] = _ending_at(audios, sound_at(window.scene_start))
        videos.append(added.video)
        audios.append(added.audio)
        keys.append(key)
        for line in added.record.warnings:
            said.setdefault(line, f"{window.title}: {line}")
    audios[-1] = _ending_at(audios, sound_at(plan.frames))
    record = replace(added.record, frames=plan.frames, warnings=[*warnings, *said.values()])
    return Latents(torch.cat(videos, 1), torch.cat(audios, 1), record), keys


def _ending_at(audios: list[Tensor], end: int) -> Tensor:
    """The last piece, so that all of them come to `end` latents. Scenes round their lengths alone, so one may lack."""
    length = end - sum(audio.shape[1] for audio in audios[:-1])
    return audios[-1][:, torch.arange(length).clamp(max=audios[-1].shape[1] - 1)]
