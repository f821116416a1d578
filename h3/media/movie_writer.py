"""Writing a picture, a sound and the clip's record into one file."""

import json
import math
import os
from abc import abstractmethod
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from h3.core.geometry import FPS
from h3.media.clip_writer import ClipWriter, playable
from h3.media.colour import BT709, EXACT_ROUNDING
from h3.media.output import replacing

RECORD_VERSION = 1
_COLOUR_THREADS = 4  # each converts a band of a frame, and the result does not depend on their number


class MovieWriter(ClipWriter):
    """What an MP4 and a MOV share. Each names its codecs."""

    _format: str  # FFmpeg's name for the container
    _flags: str  # and its `movflags`

    def __init__(self, path: str | os.PathLike[str], *, record: dict[str, Any] | None = None, **clip: Any) -> None:
        super().__init__(path, **clip)
        self._tags = {} if record is None else {"comment": json.dumps({"h3": RECORD_VERSION, "record": record})}

    @abstractmethod
    def _add_video_stream(self) -> Any: ...

    @abstractmethod
    def _add_sound_stream(self) -> Any: ...

    def _open(self, stack: ExitStack) -> None:
        partial = stack.enter_context(replacing(self._path))
        # The movie's clock must hold both lengths exactly, or the edit lists round them.
        options = {"movflags": self._flags, "movie_timescale": str(math.lcm(FPS, self._rate))}
        self._container: Any = av.open(f"file:{partial}", "w", format=self._format, container_options=options)
        stack.callback(self._close_quietly)
        self._container.metadata.update(self._tags)
        self._video = self._add_video_stream()
        codec = self._video.codec_context
        codec.height, codec.width = self._shape[:2]
        codec.color_primaries = codec.color_trc = BT709
        self._to_yuv = {}
        if not codec.format.is_rgb:
            codec.colorspace, codec.color_range = BT709, ColorRange.MPEG
            self._to_yuv = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
        if self._audio is not None:
            self._sound = self._add_sound_stream()
        self._container.start_encoding()
        self._reformatter: Any = VideoReformatter()

    def _close_quietly(self) -> None:
        with suppress(av.FFmpegError):  # after a failure, which is the one to report
            self._container.close()

    def _add(self, pixels: np.ndarray, index: int) -> None:
        frame = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, format="rgb24"),
            format=self._video.pix_fmt,
            interpolation=EXACT_ROUNDING,
            threads=_COLOUR_THREADS,
            **self._to_yuv,
        )
        frame.pts, frame.time_base = index, Fraction(1, FPS)
        frame.color_primaries = frame.color_trc = BT709  # ProRes repeats the tags in every frame
        self._container.mux(self._video.encode(frame))
        if self._audio is not None:
            begin, end = (round(edge * self._rate / FPS) for edge in (index, index + 1))
            self._container.mux(self._sound.encode(sound_frame(self._audio, begin, end, self._rate)))

    def _finish(self) -> None:
        for stream in self._container.streams:
            self._container.mux(stream.encode(None))
        self._container.close()


def sound_frame(samples: np.ndarray, begin: int, end: int, rate: int) -> av.AudioFrame:
    """Samples `begin` to `end` of float32 (2, N), stamped with their time."""
    frame = av.AudioFrame.from_ndarray(playable(samples, begin, end), format="fltp", layout="stereo")
    frame.sample_rate, frame.pts, frame.time_base = rate, begin, Fraction(1, rate)
    return frame
