"""A film as windows, each of which is one run of the model. No torch.

A scene is a cut and the shots that continue it. Each of its later windows starts with the last 22 frames of the one
before, as a guide, and only what follows them is kept. Latents can be joined only where a chunk of 17 frames starts, so
a scene gives up its last 5 frames to the next cut.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from h3.changes import MAX_FILM_SECONDS, Extend
from h3.core.geometry import FPS, Geometry
from h3.core.timeline import frame_at
from h3.editing.take_facts import TakeFacts
from h3.errors import InputError
from h3.request import MAX_SECONDS, Guide, Request
from h3.story import Story, shot_title

WINDOW, OVERLAP = 277, 22  # frames, both 17n + 5. A shorter overlap is reported to move less smoothly

_DRIFTS_AFTER = 3  # windows in a scene


@dataclass(frozen=True)
class Window:
    title: str
    request: Request  # but for the end of the window before, and its part of the sound track
    frames: range  # counted from its scene's start, with the overlap
    scene_start: int  # the film's frame at which its scene starts
    overlap: int  # frames that it shares with the window before: 0 after a cut


@dataclass(frozen=True)
class FilmPlan:
    windows: list[Window]
    warnings: list[str]
    starts: list[int]  # the film's frame at which each shot starts

    @property
    def frames(self) -> int:
        return self.windows[-1].scene_start + self.windows[-1].frames.stop


def windows_after(done: int, chunks: int, geometry: Geometry, window: int = WINDOW) -> list[range]:
    """The fewest windows that add `chunks` to a scene of `done` frames, or begin it. They are as equal as can be."""
    size = geometry.chunk_frames
    if not done:  # the first window makes for itself the frames that a later one is given
        done, chunks = OVERLAP, chunks - (OVERLAP - geometry.chunk_latents) // size
    count = math.ceil(chunks / ((window - OVERLAP) // size))
    ends = [done + chunks * number // count * size for number in range(count + 1)]
    return [range(start - OVERLAP, end) for start, end in pairwise(ends)]


def plan_story(story: Story, seed: int, geometry: Geometry) -> FilmPlan:
    windows: list[Window] = []
    starts: list[int] = []
    scene_start = done = 0  # `done` counts the scene's frames
    asked = 0.0  # the seconds that the shots so far were given
    for index, (shot, shot_seed) in enumerate(zip(story.shots, _seeds(story, seed), strict=True)):
        if not (index and shot.join == "continue"):
            scene_start, done = scene_start + max(0, done - geometry.chunk_latents), 0
        following = story.shots[index + 1].join if index + 1 < len(story.shots) else None
        given_up = geometry.chunk_latents if following == "cut" else 0
        asked += shot.seconds
        if story.sound is None:
            chunks = _chunks(shot.seconds * FPS, done, geometry, at_least=not done)
        else:  # each shot ends as near its time in the track as can be, so that rounded lengths do not add up
            chunks = _chunks(asked * FPS - scene_start - done + given_up, done, geometry, at_least=not following)
        length = chunks * geometry.chunk_frames + geometry.chunk_latents
        one_run = not done and length <= geometry.frames(MAX_SECONDS)
        spans = [range(length)] if one_run else windows_after(done, chunks, geometry)
        title, shown = shot_title(index + 1, shot.name), range(done, spans[-1].stop - given_up)
        try:
            request = story.request(shot).replace(seed=shot_seed)
            windows += _windows(title, request, shot.guides, spans, shown, scene_start)
        except InputError as error:
            raise InputError(f"{title}: {error}") from None
        starts.append(scene_start + done)
        done = spans[-1].stop
    return FilmPlan(windows, _drift(windows, 0), starts)


def plan_extension(extend: Extend, take: TakeFacts, seed: int, geometry: Geometry) -> FilmPlan:
    """The take's latents must end where it does."""
    sampled = take.sampled
    if take.seconds + extend.seconds > MAX_FILM_SECONDS:
        raise InputError(f"{take.name} lasts {take.seconds:.1f} s, and a film lasts at most {MAX_FILM_SECONDS}.")
    chunks = _chunks(extend.seconds * FPS, sampled.frames, geometry, at_least=True)
    spans = windows_after(sampled.frames, chunks, geometry)
    fields = {"seed": seed, "width": sampled.width, "height": sampled.height}
    request, lost = take.request(extend, geometry, at=take.seconds - 0.5 / FPS, whole=False, **fields)
    windows = list(_windows("The extension", request, extend.guides, spans, range(sampled.frames, spans[-1].stop), 0))
    edits = take.record.edits if take.record else []
    before = 1 + sum(edit.get("windows", 0) for edit in edits if edit.get("kind") == "extend")
    return FilmPlan(windows, lost + _drift(windows, before), [take.frames])


def _chunks(frames: float, done: int, geometry: Geometry, *, at_least: bool) -> int:
    """The chunks that add about so many frames, or at least so many, to a scene of `done`. One starts with 5 more."""
    chunks = (round(frames) - (0 if done else geometry.chunk_latents)) / geometry.chunk_frames
    return max(1, math.ceil(chunks) if at_least else round(chunks))


def _seeds(story: Story, seed: int) -> Iterator[int]:
    """From each shot's words and not its number, so that adding a shot leaves the others' seeds alone."""
    repeats: Counter[str] = Counter()
    for shot in story.shots:
        repeats[shot.prompt] += 1
        digest = hashlib.sha256(json.dumps([seed, shot.prompt, repeats[shot.prompt]]).encode()).digest()
        yield int.from_bytes(digest[:4]) if shot.seed is None else shot.seed


def _windows(
    title: str, request: Request, guides: tuple[Guide, ...], spans: list[range], shown: range, scene_start: int
) -> Iterator[Window]:
    """`shown` is the shot's own frames in its scene. Each guide goes to the window that makes its frame."""
    placed = [(guide, shown.start + frame_at(guide.at, len(shown))) for guide in guides]
    if outside := [guide for guide, frame in placed if frame not in shown]:
        raise InputError(f"a guide at {outside[0].at:g} s lies outside these {len(shown) / FPS:.2f} s.")
    for number, span in enumerate(spans):
        overlap = OVERLAP if number or shown.start else 0
        own = [guide.replace(at=(frame - span.start) / FPS) for guide, frame in placed if frame in span[overlap:]]
        fields = {"guides": own, "seconds": len(span) / FPS, "seed": ((request.seed or 0) + number) % 2**64}
        part = f", window {number + 1} of {len(spans)}" if len(spans) > 1 else ""
        yield Window(title + part, request.replace(**fields), span, scene_start, overlap)


def _drift(windows: list[Window], before: int) -> list[str]:
    longest = before + max(Counter(window.scene_start for window in windows).values())
    if longest < _DRIFTS_AFTER:
        return []
    return [
        f"{longest} windows follow one another without a cut. Users of H3 report that contrast and colour climb, and "
        "the treble dulls, by the third or fourth. A cut starts afresh."
    ]
