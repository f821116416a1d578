"""Add to the end of a take."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from h3.changes import Extend
from h3.clip import Clip, Runs
from h3.core.geometry import FPS, Geometry
from h3.editing.film import join_windows, read_film_track
from h3.editing.film_plan import plan_extension
from h3.editing.retake import decode_span
from h3.editing.shelf import Shelf
from h3.editing.source import Source
from h3.editing.take_facts import TakeFacts
from h3.editing.windows import check_windows
from h3.latents import Latents, OwnSound
from h3.media.sound import resample_sound
from h3.record import as_json
from h3.request import Sound
from h3.stages.decoding import DecodeVideo
from h3.stages.destination import Output
from h3.stages.runs import resized
from h3.stages.stages import Stages


def extend_take(stages: Stages, extend: Extend, output: Output) -> Clip:
    source, geometry = Source.open(extend.source, stages, to_extend=True), stages.models.configs.geometry
    # Not NAME.windows: this folder is cleared at the end, and that one may be a story's.
    take, shelf = source.facts, Shelf(output.beside(".extension"))
    seed = stages.world.share(shelf.seed(extend.seed))
    plan = plan_extension(extend, take, seed, geometry)
    output.check_spares([*plan.windows[0].request.files, *source.files])
    added = plan.frames - take.sampled.frames
    track, notes = read_film_track(extend.sound, added)
    check_windows(stages, plan.windows, track and _after_silence(track, take.sampled.frames))
    shelf.open(seed if extend.seed is None else None)

    old = source.latents(stages)
    # Sound that the model made is decoded as one with the new sound. Any other is carried along as it is.
    carried = track or not source.kept or source.kept.own_sound
    sound = _followed_by(source.sound(stages), take, track) if carried else None
    heard = _after_silence(sound, take.sampled.lead) if sound and track else None
    film, keys = join_windows(stages, plan, old, heard, shelf, [*source.warnings, *notes])

    facts = {"at": round(take.seconds, 4), "seconds": round(added / FPS, 4), "windows": len(plan.windows)}
    record = replace(
        film.record.framed(take.size, take.frames + added, replace(take.sampled, frames=plan.frames)),
        request=film.record.request | {"seed": seed, "guides": [], "sound": as_json(extend.sound) or take.track},
        edits=source.history("extend", **facts, guides=as_json(extend.guides), track=as_json(extend.sound)),
        source_pixels=source.from_pixels,
    )
    film = Latents(film.video, film.audio, record, OwnSound.until(sound, record.frames / FPS) if sound else None)
    picture = partial(_after_source, source, film, geometry) if source.from_pixels else None
    clip = stages.decode(film, output, picture=picture)
    shelf.clear(keys)
    return clip


def _after_silence(sound: Sound, frames: int) -> Sound:
    return Sound(np.pad(sound.samples, ((0, 0), (round(frames / FPS * sound.rate), 0))), sound.rate)


def _followed_by(sound: Sound, take: TakeFacts, track: Sound | None) -> Sound:
    """A take's sound, exactly as long as its frames, and then the track, at the higher of their rates."""
    rate = max(sound.rate, track.rate if track else 0)
    length = round(take.seconds * rate)
    old = resample_sound(sound.samples, sound.rate, rate)[:, :length]
    new = [resample_sound(track.samples, track.rate, rate)] if track else []
    return Sound(np.concatenate([old, np.zeros((2, length - old.shape[1]), np.float32), *new], 1), rate)


def _after_source(source: Source, film: Latents, geometry: Geometry, decode: DecodeVideo) -> Runs:
    added = range(source.facts.sampled.frames, film.record.sampled.frames)
    return chain(source.frames(decode), resized(decode_span(film, added, geometry, decode), source.facts.size))
