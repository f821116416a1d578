"""References at the model's sizes and rates, within the model card's limits."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from PIL.Image import Image

from h3.core.geometry import FPS, Geometry, Size
from h3.errors import InputError
from h3.inputs.canvas import checked_aspect
from h3.inputs.notes import Notes
from h3.inputs.reference_readers import ReadSound, ReferenceReader, open_source
from h3.inputs.row_counts import encoded_frames, picture_rows, shortest_video
from h3.inputs.types import Item
from h3.media.files import Warn
from h3.media.shape import stretch
from h3.media.sound import audio_fault
from h3.media.video import TimedFrame, resample
from h3.request import MAX_SECONDS, Request

MOST = {"picture": 9, "video": 3, "sound": 3}
MIN_SECONDS = 2
_TOTAL_SLACK = 0.25  # seconds; three clips of 5 s each come with a little padding from their codecs
_AAC_FRAME = 1024  # samples; a track may outlast its video by this much padding


def prepare_references(request: Request, geometry: Geometry, canvas: Size, frames: int, notes: Notes) -> list[Item]:
    sources = [open_source(given, f"reference {number}", notes) for number, given in enumerate(request.references, 1)]
    _check_counts(sources)
    # A clip counts for the seconds asked for, not the rounded length, so that three can guide a 5 s clip.
    counted = min(request.seconds, frames / FPS)
    _check_total("video", [source.seconds or 0 for source in sources if source.role == "video"], counted)
    items: list[Item] = []
    lengths: dict[str, list[float]] = {"video": [], "sound": []}
    enlarged: list[Size] = []
    for source in sources:
        pixels = samples = None
        with notes.about(source.name) as warn:
            if source.picture:
                image = source.picture()
                size = _picture_size(image, request.reference_short_edge, geometry, canvas)
                pixels = np.array(stretch(image, size)[None])
                if size.width >= 1.5 * image.width:
                    enlarged.append(size)
            if source.shots:
                pixels = _video(source.shots(), source.start, frames, geometry, warn)
                lengths["video"].append(len(pixels) / FPS)
            if source.sound:
                samples = _sound(source.sound, source, frames, geometry.sample_rate, warn)
            if source.role == "sound" and samples is not None:
                lengths["sound"].append(samples.shape[1] / geometry.sample_rate)
        _check_total(source.role, lengths.get(source.role, []), counted)
        items.append(Item(source.role, source.name, pixels, samples))
    if request.reference_short_edge != "match":
        _note_enlarged(enlarged, geometry, canvas, notes)
    return items


def _check_counts(sources: list[ReferenceReader]) -> None:
    roles = [source.role for source in sources]
    for role, most in MOST.items():
        if (count := sum(found == role for found in roles)) > most:
            raise InputError(f"The model takes at most {most} {role}s as references, not {count}.")
    if set(roles) == {"sound"}:
        raise InputError("A sound cannot be the only kind of reference. Add a picture or a video.")


def _check_total(role: str, lengths: list[float], counted: float) -> None:
    total = sum(min(length, counted) for length in lengths)
    if total > MAX_SECONDS + _TOTAL_SLACK:
        raise InputError(
            f"The reference {role}s come to {total:.1f} s, and the model takes {MAX_SECONDS} s in all. "
            "Trim them, leave one out, or make a shorter clip."
        )


def _picture_size(image: Image, edge: int | Literal["match", "max"] | None, geometry: Geometry, canvas: Size) -> Size:
    checked_aspect(image.width / image.height)
    if edge == "match":
        scale = math.sqrt(canvas.width * canvas.height / (image.width * image.height))
    elif edge == "max":
        scale = min(1.0, geometry.reference_short_edge / min(image.size))
    else:
        scale = (edge or geometry.reference_short_edge) / min(image.size)
    return geometry.snap(image.width * scale, image.height * scale)


def _note_enlarged(sizes: list[Size], geometry: Geometry, canvas: Size, notes: Notes) -> None:
    rows, matched = sum(picture_rows(size, geometry) for size in sizes), len(sizes) * picture_rows(canvas, geometry)
    if rows > 2 * matched:
        what = "A small picture is" if len(sizes) == 1 else f"{len(sizes)} small pictures are"
        notes.add(
            f"{what} enlarged to a short edge of {min(sizes[0].width, sizes[0].height)}, which costs {rows:,} rows. "
            f'With reference_short_edge "match" it would be about {matched:,}.'
        )


def _video(shots: Iterator[TimedFrame], start: float, limit: int, geometry: Geometry, warn: Warn) -> np.ndarray:
    frames, more = resample(shots, limit, lambda aspect: geometry.canvas(checked_aspect(aspect)), warn)
    count, least = len(frames), shortest_video(geometry)
    if not count:
        raise InputError(f"the start, {start:g} s, is past its end." if start else "it is shorter than one frame.")
    if more:
        warn(f"cut to the clip's length: only {start:g} s to {start + count / FPS:.2f} s is used.")
    elif count < MIN_SECONDS * FPS:
        warn(f"it lasts {count / FPS:.2f} s, and the model was made for references of {MIN_SECONDS} s or more.")
    if count < least:
        warn(f"padded from {count} to {least} frames, the fewest that the model takes, by holding the last one.")
        frames = np.concatenate([frames, np.repeat(frames[-1:], least - count, axis=0)])
    elif (used := encoded_frames(count, geometry)) < count:
        warn(
            f"the last {count - used} of its {count} frames are cut: the video encoder takes "
            f"{geometry.chunk_frames}n + {geometry.chunk_latents}."
        )
    return frames


def _sound(read: ReadSound, source: ReferenceReader, frames: int, rate: int, warn: Warn) -> np.ndarray | None:
    limit, is_track = int(frames / FPS * rate), source.role == "video"
    samples = read(frames / FPS + 0.25, rate)  # a little more, to learn whether it goes on
    count, what = samples.shape[1], "its sound track" if is_track else "the sound"
    if not count and is_track:
        warn("its sound track has nothing in the part used, and was left out.")
        return None
    if not count:
        raise InputError(f"the start, {source.start:g} s, is past its end." if source.start else "the sound is empty.")
    if count > limit + is_track * _AAC_FRAME:
        end = source.start + limit / rate
        warn(f"{what} was cut to the clip's length: only {source.start:g} s to {end:.2f} s is used.")
    elif count < MIN_SECONDS * rate and not is_track:
        warn(f"it lasts {count / rate:.2f} s, and the model was made for references of {MIN_SECONDS} s or more.")
    samples = np.ascontiguousarray(samples[:, :limit])
    if audio_fault(samples):
        warn(f"{what} is silent in the part used.")
    return samples
