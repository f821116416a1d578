"""Our own MP4s: H.264 and AAC, BT.709, fast start, with the record of how the clip was made."""

import json
import os
from fractions import Fraction
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter

from h3.core.geometry import FPS
from h3.core.paths import typed_path
from h3.errors import InputError
from h3.media.clip_writer import playable
from h3.media.colour import EXACT_ROUNDING
from h3.media.container_streams import decode, sound_stream, video_stream
from h3.media.files import blame, open_container
from h3.media.movie_writer import RECORD_VERSION, MovieWriter
from h3.media.sound import read_sound, resample_sound

_X264_THREADS = 16  # x264's output depends on its thread count, so the count must not follow the machine
_AAC_BITS_PER_SECOND = 192_000
_AAC_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 64_000, 88_200, 96_000)


class Mp4Writer(MovieWriter):
    """H.264 and AAC. The sound keeps its rate if AAC has that rate, and goes to 48 kHz if not."""

    _format, _flags = "mp4", "+faststart"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        width: int,
        height: int,
        frames: int,
        audio: np.ndarray | None = None,  # float (2, N); cut or padded to the video's length
        sample_rate: int = 32_000,
        record: dict[str, Any] | None = None,
        crf: float = 18,
        preset: str = "veryfast",
    ) -> None:
        if width % 2 or height % 2:
            raise ValueError(f"An MP4 needs even sides, not {width}x{height}.")
        super().__init__(
            path, width=width, height=height, frames=frames, audio=audio, sample_rate=sample_rate, record=record
        )
        if self._audio is not None and sample_rate not in _AAC_RATES:
            self._rate = 48_000
            # The extra sample makes up for the length having been rounded at the old rate.
            self._audio = resample_sound(playable(self._audio, 0, self._samples + 1), sample_rate, self._rate)
        # FFmpeg puts each colour sample at the centre of its four pixels. Unless `chromaloc` says so, a reader takes it
        # to be at their left, and colours move by half a pixel each time that a clip is saved and read.
        self._x264 = {"crf": str(crf), "preset": preset, "x264-params": "cpu-independent=1:chromaloc=1"}

    def _add_video_stream(self) -> Any:
        stream = self._container.add_stream("libx264", FPS, options=self._x264, pix_fmt="yuv420p")
        stream.codec_context.thread_type, stream.codec_context.thread_count = "FRAME", _X264_THREADS
        return stream

    def _add_sound_stream(self) -> Any:
        return self._container.add_stream("aac", self._rate, layout="stereo", bit_rate=_AAC_BITS_PER_SECOND)


def read_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The record that h3 stored in an MP4 or a MOV."""
    with blame(typed_path(path)), open_container(typed_path(path)) as container:
        try:
            stored = json.loads(container.metadata["comment"])
            version, record = stored["h3"], stored["record"]
        except (KeyError, TypeError, ValueError, RecursionError):
            version = record = None
        if not isinstance(record, dict):
            raise InputError("it holds no h3 record. It was made by something else, or an editor removed the record.")
        if version != RECORD_VERSION:
            raise InputError(f"its record has version {version!r:.20}, which needs a newer h3.")
        return record


def read_clip(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray | None, int | None]:
    """Every frame, uint8 (T, H, W, 3), then the sound, float32 (2, N), and its rate: both None without a track."""
    file = typed_path(path)

    def refuse(problem: str) -> None:
        raise InputError(problem)

    with blame(file), open_container(file) as container:
        video, sound = video_stream(container), sound_stream(container)
        if video is None:
            raise InputError("it holds no video.")
        convert = VideoReformatter().reformat
        decoded = (frame for _, _, frame in decode(container, video, refuse))
        frames = np.stack(
            [convert(frame, format="rgb24", interpolation=EXACT_ROUNDING).to_ndarray() for frame in decoded]
        )
        if sound is None:
            return frames, None, None
        seconds = float(sound.duration * sound.time_base) if sound.duration and sound.time_base else len(frames) / FPS
        samples = read_sound(file, Fraction(0), 0, seconds, sound.rate, warn=lambda _: None)
        return frames, samples[:, : round(seconds * sound.rate)], sound.rate
