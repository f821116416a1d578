"""Which latents an edit makes again, and which of the others the model is shown. No torch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from h3.changes import Edit
from h3.core.geometry import AUDIO_LATENTS_PER_SECOND, FPS, Geometry
from h3.core.timeline import frame_at, frames_of, latent_at, sound_at
from h3.editing.masks import Mask
from h3.editing.take import TakeFacts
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

        def seconds(span: range, rate: int) -> list[float] | None:
            ends = (
                min(max(0.0, end / rate - take.sampled.lead / FPS), take.seconds) for end in (span.start, span.stop)
            )
            return [round(end, 4) for end in ends] if span else None

        spans = {
            "picture": (self.frames, FPS),
            "sound": (self.sound, AUDIO_LATENTS_PER_SECOND),
            "shown": (self.window, FPS),
        }
        return {name: seconds(*span) for name, span in spans.items()}


def plan_edit(edit: Edit, take: TakeFacts, geometry: Geometry) -> EditPlan:
    sampled, lead = take.sampled, take.sampled.lead / FPS
    start, end = edit.during or (0.0, None)
    if start >= take.seconds or (end or 0) > take.seconds + _OVERSHOOT:
        span = f"{start:g} s to {'the end' if end is None else f'{end:g} s'}"
        raise InputError(f"The span, {span}, lies outside {take.name}, which lasts {take.seconds:.2f} s.")
    # A span that reaches an end of the clip takes the padding there with it.
    start, end = start and start + lead, sampled.frames / FPS if end is None or end >= take.seconds else end + lead
    first, last = math.floor(round(start * FPS, 6)), math.ceil(round(end * FPS, 6)) - 1
    span_latents = slice(latent_at(first, geometry), latent_at(max(first, last), geometry) + 1)

    mask = None if edit.mask is None else Mask.open(edit.mask, take, geometry)
    cells = np.zeros(geometry.cells(sampled.size, sampled.frames), np.float32)
    cells[span_latents] = mask.cells(take, geometry)[span_latents] if mask else 1
    if not len(used := np.flatnonzero(cells.any((1, 2)))):
        raise InputError(
            f"The mask is black{' during that span' if edit.during else ''}. White marks what is made again."
        )
    frames = range(frames_of(used[0], geometry).start, frames_of(used[-1], geometry).stop)
    window, warnings = _window(frames, edit.context, sampled.frames, geometry), []

    sound = range(
        math.floor(round(start * AUDIO_LATENTS_PER_SECOND, 6)),
        min(math.ceil(round(end * AUDIO_LATENTS_PER_SECOND, 6)), sound_at(window.stop)),
    )
    users_own = bool(take.record and take.record.request.get("sound"))
    if edit.keep == "picture":
        frames, cells = range(0), np.zeros_like(cells)
    elif edit.keep == "sound" or mask or users_own or not take.has_sound:
        sound = range(0)

    whole = len(window) == sampled.frames
    if not whole:
        shown = f"{max(0.0, window.start / FPS - lead):.2f} s to {min(take.seconds, window.stop / FPS - lead):.2f} s"
        warnings.append(f"The model is shown {shown} of the clip, and times in the prompt count from there.")
    request, lost = take.request(
        edit,
        ("first_frame", "last_frame", "guides") if whole and not (take.record and take.record.edits) else (),
        guides=[_within(guide, take, window) for guide in edit.guides],
        seconds=len(window) / FPS,
        width=sampled.width,
        height=sampled.height,
    )
    return EditPlan(request, window, frames, sound, cells, mask, warnings + lost)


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
