"""Our own MP4s: H.264 and AAC, BT.709, fast start, with the record of how the clip was made."""

import json
import math
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from h3.core.geometry import FPS
from h3.errors import InputError
from h3.media.container_streams import decode, sound_stream, video_stream
from h3.media.files import blame, open_container
from h3.media.output import replacing
from h3.media.sound import read_sound

_RECORD_VERSION = 1
_QUEUED_CHUNKS = 4
_X264_THREADS = 8  # x264's output depends on its thread count, so the count must not follow the machine
_AUDIO_BITS_PER_SECOND = 192_000
_BT709 = 1
_PRECISE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT


class Mp4Writer:
    """Encodes on a thread of its own. The file appears when the `with` block ends with all `frames` written."""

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
        if min(width, height, frames) < 1 or width % 2 or height % 2:
            raise ValueError(f"An MP4 needs even sides and a frame, not {frames} frames of {width}x{height}.")
        self._path, self._shape, self._frames, self._rate = path, (height, width, 3), frames, sample_rate
        self._audio = None if audio is None else _playable(audio, round(frames * sample_rate / FPS))
        self._tags = {} if record is None else {"comment": json.dumps({"h3": _RECORD_VERSION, "record": record})}
        self._x264 = {"crf": str(crf), "preset": preset, "x264-params": "cpu-independent=1"}
        self._pending: deque[Future[None]] = deque()
        self._written = 0
        self._abandoned = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._open(stack.enter_context(replacing(self._path)), stack)
            self._thread = stack.enter_context(ThreadPoolExecutor(1, "h3-mp4"))
            stack.callback(setattr, self, "_abandoned", True)
            self._cleanup = stack.pop_all()
        return self

    def write(self, frames: np.ndarray) -> None:
        """Queue a copy of uint8 (T, H, W, 3). Waits only when the encoder is several chunks behind."""
        if frames.dtype != np.uint8 or frames.shape[1:] != self._shape:
            raise ValueError(f"Expected uint8 frames of {self._shape}, not {frames.dtype} {frames.shape[1:]}.")
        if self._written + len(frames) > self._frames:
            raise ValueError(f"Got more than the {self._frames} frames announced.")
        while self._pending and (self._pending[0].done() or len(self._pending) >= _QUEUED_CHUNKS):
            self._pending[0].result()  # a failure stays in the queue, so that the file is never finished
            self._pending.popleft()
        self._pending.append(self._thread.submit(self._encode, frames.copy(order="C"), self._written))
        self._written += len(frames)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None:
            self._cleanup.__exit__(kind, error, trace)
            return
        with self._cleanup:
            for job in self._pending:
                job.result()
            if self._written != self._frames:
                raise ValueError(f"Got {self._written} of the {self._frames} frames announced.")
            for stream in self._container.streams:
                self._container.mux(stream.encode(None))
            self._container.close()

    def _open(self, partial: Path, stack: ExitStack) -> None:
        # The movie's clock must hold both lengths exactly, or the edit lists round them.
        options = {"movflags": "+faststart", "movie_timescale": str(math.lcm(FPS, self._rate))}
        self._container: Any = av.open(f"file:{partial}", "w", format="mp4", container_options=options)
        stack.callback(self._close_quietly)
        self._container.metadata.update(self._tags)
        self._video = self._container.add_stream("libx264", FPS, options=self._x264)
        codec = self._video.codec_context
        codec.height, codec.width, codec.pix_fmt = *self._shape[:2], "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        codec.thread_type, codec.thread_count = "FRAME", _X264_THREADS
        if self._audio is not None:
            self._sound = self._container.add_stream("aac", self._rate, layout="stereo")
            self._sound.bit_rate = _AUDIO_BITS_PER_SECOND
        self._container.start_encoding()
        self._reformatter = VideoReformatter()

    def _close_quietly(self) -> None:
        with suppress(av.FFmpegError):  # after a failure, which is the one to report
            self._container.close()

    def _encode(self, frames: np.ndarray, first: int) -> None:
        for index, pixels in enumerate(frames, first):
            if self._abandoned:
                return
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, format="rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=_PRECISE,
                threads=1,
            )
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            self._container.mux(self._video.encode(frame))
            if self._audio is not None:
                begin, end = (round(edge * self._rate / FPS) for edge in (index, index + 1))
                sound = av.AudioFrame.from_ndarray(self._audio[:, begin:end].copy(), format="fltp", layout="stereo")
                sound.sample_rate, sound.pts, sound.time_base = self._rate, begin, Fraction(1, self._rate)
                self._container.mux(self._sound.encode(sound))


def _playable(audio: np.ndarray, length: int) -> np.ndarray:
    if audio.ndim != 2 or len(audio) != 2:
        raise ValueError(f"Expected stereo samples (2, N), not {audio.shape}.")
    samples = np.zeros((2, length), np.float32)
    samples[:, : audio.shape[1]] = np.nan_to_num(audio[:, :length], posinf=0, neginf=0).clip(-1, 1)
    return samples


def read_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The record that Mp4Writer stored."""
    with blame(Path(path)), open_container(Path(path)) as container:
        try:
            stored = json.loads(container.metadata["comment"])
            version, record = stored["h3"], stored["record"]
        except (KeyError, TypeError, ValueError, RecursionError):
            version = record = None
        if not isinstance(record, dict):
            raise InputError("it holds no h3 record. It was made by something else, or an editor removed the record.")
        if version != _RECORD_VERSION:
            raise InputError(f"its record has version {version!r:.20}, which needs a newer h3.")
        return record


def read_clip(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray | None, int | None]:
    """Every frame, uint8 (T, H, W, 3), then the sound, float32 (2, N), and its rate: both None without a track."""
    file = Path(path)

    def refuse(problem: str) -> None:
        raise InputError(problem)

    with blame(file), open_container(file) as container:
        video, sound = video_stream(container), sound_stream(container)
        if video is None:
            raise InputError("it holds no video.")
        convert = VideoReformatter().reformat
        decoded = (frame for _, _, frame in decode(container, video, refuse))
        frames = np.stack([convert(frame, format="rgb24", interpolation=_PRECISE).to_ndarray() for frame in decoded])
        if sound is None:
            return frames, None, None
        seconds = float(sound.duration * sound.time_base) if sound.duration and sound.time_base else len(frames) / FPS
        samples = read_sound(file, Fraction(0), 0, seconds, sound.rate, warn=lambda _: None)
        return frames, samples[:, : round(seconds * sound.rate)], sound.rate
