"""Which latents an edit makes again, and which of the others the model is shown. No torch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from h3.changes import Edit
from h3.core.geometry import AUDIO_LATENTS_PER_SECOND, FPS, Geometry
from h3.core.timeline import frame_at, frames_of, latent_at, sound_at
from h3.editing.masks import Mask
from h3.editing.take_facts import TakeFacts
from h3.errors import InputError
from h3.request import MAX_SECONDS, Guide, Request

_FILM_CONTEXT = 2.5  # seconds on each side, where the whole source is too long to show
_OVERSHOOT = 0.05  # seconds by which a span may pass the end, since lengths are quoted rounded


@dataclass(frozen=True, eq=False)
class EditPlan:
    """Frames and latents count from the start of the source's latents, padding included."""

    request: Request  # for the window
    window: range  # the frames that the model is shown: 17n + 5, from the start of a chunk
    frames: range  # of the picture that is made again; empty if none is
    sound: range  # the latents of sound that are; empty if none are
    cells: np.ndarray  # float32 (t, h, w), for the whole source: 1 is made again
    mask: Mask | None
    warnings: list[str]

    def facts(self, take: TakeFacts) -> dict[str, Any]:
        """The spans that are really used, in the clip's seconds."""
        spans = {
            "picture": (self.frames, FPS),
            "sound": (self.sound, AUDIO_LATENTS_PER_SECOND),
            "shown": (self.window, FPS),
        }
        return {name: _in_clip(span, rate, take) if span else None for name, (span, rate) in spans.items()}


def plan_edit(edit: Edit, take: TakeFacts, geometry: Geometry) -> EditPlan:
    sampled, (start, end) = take.sampled, _span(edit, take)
    mask = None if edit.mask is None else Mask.open(edit.mask, take, geometry)
    cells, asked = np.zeros(geometry.cells(sampled.size, sampled.frames), np.float32), _covering(start, end, FPS)
    touched = slice(latent_at(asked[0], geometry), latent_at(asked[-1], geometry) + 1)
    cells[touched] = mask.cells(take, geometry)[touched] if mask else 1
    if not len(used := np.flatnonzero(cells.any((1, 2)))):
        when = " during that span" if edit.during else ""
        raise InputError(f"The mask is black{when}. White marks what is made again.")
    frames = range(frames_of(int(used[0]), geometry).start, frames_of(int(used[-1]), geometry).stop)
    window = _window(frames, edit.context, sampled.frames, geometry)
    request, lost = take.request(
        edit,
        geometry,
        at=max(0.0, ((frames.start + frames.stop) / 2 - sampled.lead) / FPS),
        whole=len(window) == sampled.frames,
        guides=[_within(guide, take, window) for guide in edit.guides],
        seconds=len(window) / FPS,
        width=sampled.width,
        height=sampled.height,
    )

    heard = _covering(start, end, AUDIO_LATENTS_PER_SECOND)
    sound = range(max(heard.start, sound_at(window.start)), min(heard.stop, sound_at(window.stop)))
    if edit.keep == "picture":
        frames, cells = range(0), np.zeros_like(cells)
    elif edit.keep == "sound" or mask or take.track or not take.has_sound:
        sound = range(0)
    return EditPlan(request, window, frames, sound, cells, mask, _warnings(take, window, frames) + lost)


def _span(edit: Edit, take: TakeFacts) -> tuple[float, float]:
    """In seconds from the start of the take's latents. One that reaches an end takes the padding there with it."""
    start, end = edit.during or (0.0, None)
    if round(start * FPS, 6) >= take.frames or (end or 0) > take.seconds + _OVERSHOOT:
        span = f"{start:g} s to {'the end' if end is None else f'{end:g} s'}"
        raise InputError(f"The span, {span}, lies outside {take.name}, which lasts {take.seconds:.2f} s.")
    lead, to_the_end = take.sampled.lead / FPS, end is None or end >= take.seconds
    return start + lead if start else 0.0, take.sampled.frames / FPS if to_the_end else (end or 0) + lead


def _covering(start: float, end: float, rate: int) -> range:
    """The frames or latents that a span touches: at least one."""
    first = math.floor(round(start * rate, 6))
    return range(first, max(first + 1, math.ceil(round(end * rate, 6))))


def _warnings(take: TakeFacts, window: range, frames: range) -> list[str]:
    warnings = []
    if len(window) < take.sampled.frames:
        shown = "{:.2f} s to {:.2f} s".format(*_in_clip(window, FPS, take))
        warnings.append(f"The model is shown {shown} of the clip, and times in the prompt count from there.")
    if frames and take.scaled_down:
        warnings.append(f"The new picture is made at {take.sampled.size} and scaled to {take.size}, so it is softer.")
    return warnings


def _in_clip(span: range, rate: int, take: TakeFacts) -> list[float]:
    """A span of frames or latents as the clip's own seconds, without its padding."""
    ends = (end / rate - take.sampled.lead / FPS for end in (span.start, span.stop))
    return [round(min(max(0.0, end), take.seconds), 6) for end in ends]


def _window(frames: range, context: float | None, total: int, geometry: Geometry) -> range:
    """Whole chunks round `frames`: all of a clip, and some seconds on each side in a longer film."""
    chunk, tail = geometry.chunk_frames, geometry.chunk_latents
    chunks, most = (total - tail) // chunk, (geometry.frames(MAX_SECONDS) - tail) // chunk
    if context is None and chunks <= most:
        return range(total)
    first = min(frames.start // chunk, chunks - 1)
    end = max(first + 1, math.ceil((frames.stop - tail) / chunk))
    if end - first > most:
        raise InputError(
            f"An edit makes at most {MAX_SECONDS} s again at a time, and this is {len(frames) / FPS:.1f} s. "
            "Give a shorter span as `during`."
        )
    margin = min(math.ceil((_FILM_CONTEXT if context is None else context) * FPS / chunk), (most - end + first) // 2)
    return range(max(0, first - margin) * chunk, min(chunks, end + margin) * chunk + tail)


def _within(guide: Guide, take: TakeFacts, window: range) -> Guide:
    frame = frame_at(guide.at, take.frames)
    if not 0 <= frame < take.frames or frame + take.sampled.lead not in window:
        raise InputError(f"A guide at {guide.at:g} s lies outside the part of {take.name} that the model is shown.")
    return guide.replace(at=(frame + take.sampled.lead - window.start) / FPS)
