"""Sample a film's windows in turn, each from the end of the one before."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from h3.core.geometry import AUDIO_LATENTS_PER_SECOND, FPS, Size
from h3.core.timeline import sound_at
from h3.editing.film_plan import OVERLAP, Window
from h3.editing.shelf import Shelf, window_key
from h3.editing.source import check_ranks_alike
from h3.errors import InputError
from h3.inputs.guides import UNNAMED_TRACK
from h3.latents import Latents
from h3.planning.job import Job
from h3.request_media import Guide, LatentMedia, Sound
from h3.stages.stages import Stages

log = logging.getLogger(__name__)


def check_windows(stages: Stages, windows: list[Window], track: Sound | None) -> None:
    """Plan every window before the first is sampled, so that a fault in the last shot costs no waiting."""
    check_ranks_alike(stages.world, [(window.scene_start, window.frames) for window in windows])
    # Only an extension starts with an overlap, and its request names its size.
    canvas = Size(windows[0].request.width or 0, windows[0].request.height or 0)
    for window in windows:
        tail = _blank_tail(stages, window, canvas) if window.overlap else None
        canvas = _job(stages, window, tail, track).inputs.canvas


def sample_windows(
    stages: Stages, windows: list[Window], before: Latents | None, track: Sound | None, shelf: Shelf
) -> Iterator[tuple[Window, str | None, Latents]]:
    """Each window, its key on the shelf, and what it adds to the film. `track` starts with the film."""
    overlap = stages.models.configs.geometry.latent_frames(OVERLAP)
    for number, window in enumerate(windows, 1):
        seen, heard, tail = overlap if window.overlap else 0, _shared_sound(window), None
        if before and window.overlap:
            ends = before.video[:, -seen:], before.audio[:, -heard:]
            tail = LatentMedia(*(end.contiguous().numpy() for end in ends))
        job = _job(stages, window, tail, track)
        key = window_key(job, stages.models.configs.name)
        found = stages.world.share(shelf.find(key, job))
        log.info("%s (%d of %d)%s", window.title, number, len(windows), ": finished before" if found else "")
        with stages.monitor.window(number, len(windows)):
            before = found or stages.sample(job)
        if not found:
            shelf.put(key, before)
        yield window, key, Latents(before.video[:, seen:], before.audio[:, heard:], before.record)


def _shared_sound(window: Window) -> int:
    """The latents of sound in the overlap: 37 or 36, by where it lies."""
    return sound_at(window.frames.start + window.overlap) - sound_at(window.frames.start)


def _blank_tail(stages: Stages, window: Window, canvas: Size) -> LatentMedia:
    """Zeros in the shape of the overlap, to plan with."""
    config, geometry = stages.models.configs.dit("transformer"), stages.models.configs.geometry
    video = np.zeros((config.in_channels, *geometry.cells(canvas, window.overlap)), np.float32)
    return LatentMedia(video, np.zeros((2, _shared_sound(window), config.audio_in_channels), np.float32))


def _job(stages: Stages, window: Window, tail: LatentMedia | None, track: Sound | None) -> Job:
    guides = [Guide(tail), *window.request.guides] if tail else window.request.guides
    try:
        job = stages.plan(window.request.replace(guides=guides, sound=track and _part_of(track, window)))
    except InputError as error:
        error.args = (f"{window.title}: {error}",)
        raise
    # What there is to say of the track has been said of all of it.
    warnings = tuple(line for line in job.warnings if not line.startswith(f"{UNNAMED_TRACK}:"))
    return replace(job, warnings=warnings).within_film(window.frames.start)


def _part_of(track: Sound, window: Window) -> Sound | None:
    """From the window's first latent of sound on. None if the track has all but ended by then."""
    start = window.scene_start / FPS + sound_at(window.frames.start) / AUDIO_LATENTS_PER_SECOND
    part = track.samples[:, round(start * track.rate) :][:, : round(len(window.frames) / FPS * track.rate)]
    return Sound(part, track.rate) if part.shape[1] > 2 * track.rate / AUDIO_LATENTS_PER_SECOND else None
