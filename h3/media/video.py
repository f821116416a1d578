"""Moving pictures of any rate and shape to frames at 24 fps, scaled as they are read."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from av import VideoFrame
from av.filter import Graph
from PIL import Image

from h3.core.geometry import FPS, Size
from h3.errors import InputError
from h3.media.colour import frame_rgb
from h3.media.container_headers import Box, stated_crop
from h3.media.container_streams import decode, video_stream
from h3.media.files import DAMAGED, Warn, open_container, open_file
from h3.media.picture import animation_frames, open_picture, read_picture
from h3.media.probe import IN_STEP
from h3.media.shape import SIDEWAYS, cover, display_turn, stretch

_WORKERS = 4  # each holds a few copies of one frame at full size

Timed = tuple[Fraction, Fraction, VideoFrame]


@dataclass(frozen=True)
class TimedFrame:
    """One source frame. It is only converted if the 24 fps grid lands on it."""

    start: float  # in 24ths of a second
    end: float  # counts for the last frame only: the others stay until the next one
    width: float  # on screen, so with a fraction if its pixels are not square
    height: float
    render: Callable[[int], Image.Image]  # to RGB; may come back scaled down to the short side that it is given

    @property
    def aspect(self) -> float:
        return self.width / self.height

    @property
    def size(self) -> Size:
        return Size(max(1, round(self.width)), max(1, round(self.height)))


Span = tuple[
    TimedFrame, int, int
]  # a source frame, the first frame at 24 fps that shows it, and the one after the last


def array_shots(frames: np.ndarray, fps: float) -> Iterator[TimedFrame]:
    step, (height, width) = FPS / fps, frames.shape[1:3]
    for index, frame in enumerate(frames):
        render = partial(lambda array, _: Image.fromarray(array), frame)
        yield TimedFrame(index * step, (index + 1) * step, width, height, render)


def still_shots(path: Path, warn: Warn) -> Iterator[TimedFrame]:
    picture = read_picture(path, warn)
    yield TimedFrame(0, 1, *picture.size, lambda _: picture)


def animation_shots(path: Path, start: float | Fraction, warn: Warn) -> Iterator[TimedFrame]:
    with open_picture(path) as image:
        if image is None:
            raise InputError(f"{DAMAGED}.")
        clock = -1000 * start
        for delay, picture in animation_frames(image, warn):
            span = float(clock * FPS / 1000), float((clock + delay) * FPS / 1000)
            yield TimedFrame(*span, *picture.size, partial(lambda ready, _: ready, picture))
            clock += delay


def video_shots(path: Path, origin: Fraction, start: float | Fraction, warn: Warn) -> Iterator[TimedFrame]:
    """From `start` seconds after `origin` on the file's clock."""
    with open_container(path) as container:
        stream = video_stream(container)
        if stream is None:
            raise InputError("it holds no video.")
        rate = Fraction(stream.average_rate or stream.guessed_rate or FPS)
        pixel = float(stream.sample_aspect_ratio or 1)

        def position(time: Fraction) -> float:
            # Containers round times, some to a millisecond. At a constant rate, count frames instead.
            index = round((time - origin) * rate)
            exact = abs(time - origin - index / rate) <= Fraction(1, 1000)
            return (index * (FPS / float(rate)) if exact else float(time - origin) * FPS) - start * FPS

        def render(frame: VideoFrame, box: Box | None, enough: int) -> Image.Image:
            image = frame_rgb(frame, warn, enough) if box is None else frame_rgb(frame, warn).crop(box)
            return image if turn is None else image.transpose(turn)

        frames = decode(container, stream, warn, seek=origin + Fraction(start) if start else None)
        if (first := next(frames, None)) is None:
            return
        turn, stored = display_turn(first[2]), (first[2].width, first[2].height)
        videos = [video.index for video in container.streams.video]
        with open_file(path) as file:
            crop = stated_crop(file, stream.id, videos.index(stream.index), *stored)
        for time, duration, frame in _progressive(chain([first], frames), warn):
            box = crop if (frame.width, frame.height) == stored else None
            left, top, right, bottom = box or (0, 0, frame.width, frame.height)
            width, height = (right - left) * pixel, float(bottom - top)
            if turn in SIDEWAYS:
                width, height = height, width
            yield TimedFrame(position(time), position(time + duration), width, height, partial(render, frame, box))


def resample(
    shots: Iterable[TimedFrame], limit: int, size_for: Callable[[float], Size], warn: Warn
) -> tuple[np.ndarray, bool]:
    """At most `limit` frames, uint8 (T, H, W, 3) in the size for the first shot's aspect, and whether more follow."""
    shown = spans(shots, warn)
    if (first := next(shown, None)) is None:
        return np.empty((0, 0, 0, 3), np.uint8), False
    aspect = first[0].aspect
    size = size_for(aspect)

    def fit(shot: TimedFrame) -> np.ndarray:
        image = shot.render(min(size.width, size.height))
        if math.isclose(shot.aspect, aspect, rel_tol=0.02):
            return stretch(image, size)
        warn("its shape changes part-way; later frames were cropped to the first one's.")
        return cover(image, size, shot.aspect)

    frames, end = np.empty((limit, size.height, size.width, 3), np.uint8), 0  # pages that stay unused cost nothing
    for pixels, begin, end in rendered(chain([first], shown), limit + 1, fit):  # one more, to learn if it goes on
        frames[begin:end] = pixels
    return frames[:end], end > limit


def rendered(
    shown: Iterable[Span], limit: int, fit: Callable[[TimedFrame], np.ndarray]
) -> Iterator[tuple[np.ndarray, int, int]]:
    """The spans that hold the first `limit` frames, in order, each with the pixels that `fit` makes on a thread."""
    with ThreadPoolExecutor(_WORKERS) as pool:
        pending: deque[tuple[Future[np.ndarray], int, int]] = deque()
        for shot, begin, end in shown:
            pending.append((pool.submit(fit, shot), begin, end))
            if end >= limit:
                break
            if len(pending) > _WORKERS:
                job, begin, end = pending.popleft()
                yield job.result(), begin, end
        for job, begin, end in pending:
            yield job.result(), begin, end


def spans(shots: Iterable[TimedFrame], warn: Warn) -> Iterator[Span]:
    """The source frames that are seen at 24 fps. Rounds as FFmpeg's fps filter and diffusers do."""
    held, filled = None, 0
    for shot in shots:
        if held is None and shot.start > IN_STEP * FPS:
            warn(f"its picture starts {shot.start / FPS:.2f} s late; the first frame is held until then.")
        if held is not None and (slot := math.floor(shot.start + 0.5)) > filled:
            yield held, filled, slot
            filled = slot
        held = shot
    if held is not None and (slot := math.floor(held.end + 0.5)) > filled:
        yield held, filled, slot


def _progressive(frames: Iterator[Timed], warn: Warn) -> Iterator[Timed]:
    for (interlaced, *_), run in groupby(
        frames, lambda timed: (timed[2].interlaced_frame, timed[2].width, timed[2].height, timed[2].format.name)
    ):
        if interlaced:
            warn("it is interlaced, and was deinterlaced.")
            yield from _deinterlace(run)
        else:
            yield from run


def _deinterlace(frames: Iterator[Timed]) -> Iterator[Timed]:
    first = next(frames)
    graph, sample = Graph(), first[2]
    source = graph.add(
        "buffer",
        video_size=f"{sample.width}x{sample.height}",
        pix_fmt=sample.format.name,
        time_base="1/1",
        colorspace=str(sample.colorspace),
        range=str(sample.color_range),
    )
    graph.link_nodes(source, graph.add("bwdif", mode="send_frame"), graph.add("buffersink")).configure()
    times: deque[tuple[Fraction, Fraction]] = deque()  # the filter looks one frame ahead
    for timed in chain([first], frames, [None]):
        graph.vpush(timed[2] if timed else None)
        if timed:
            times.append(timed[:2])
        while len(times) > (1 if timed else 0):
            yield *times.popleft(), graph.vpull()
