"""What writing a clip is like in every format: frames go in as they come, and the result is whole or absent."""

import os
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from types import TracebackType
from typing import Self

import numpy as np

from h3.core.geometry import FPS

_QUEUED_CHUNKS = 4


class ClipWriter(ABC):
    """Encodes on a thread of its own. The file appears when the `with` block ends with all `frames` written."""

    needs_frames = True  # False for a format without a picture, where `write` may be left out

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        width: int,
        height: int,
        frames: int,
        audio: np.ndarray | None = None,  # float (2, N); cut or padded to the video's length
        sample_rate: int = 32_000,
    ) -> None:
        if min(width, height, frames) < 1:
            raise ValueError(f"A clip needs pixels and a frame, not {frames} frames of {width}x{height}.")
        self._path, self._shape, self._frames, self._rate = path, (height, width, 3), frames, sample_rate
        if audio is not None and (audio.ndim != 2 or len(audio) != 2):
            raise ValueError(f"Expected stereo samples (2, N), not {audio.shape}.")
        self._audio, self._samples = audio, round(frames * sample_rate / FPS)
        self._pending: deque[Future[None]] = deque()
        self._written = 0
        self._abandoned = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._open(stack)
            self._thread = stack.enter_context(ThreadPoolExecutor(1, "h3-writer"))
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
            if self.needs_frames and self._written != self._frames:
                raise ValueError(f"Got {self._written} of the {self._frames} frames announced.")
            self._finish()

    def _encode(self, frames: np.ndarray, first: int) -> None:
        for index, pixels in enumerate(frames, first):
            if not self._abandoned:
                self._add(pixels, index)

    @abstractmethod
    def _open(self, stack: ExitStack) -> None:
        """Start the hidden file. Leaving `stack` gives it its name or, after a failure, removes it."""

    @abstractmethod
    def _add(self, pixels: np.ndarray, index: int) -> None:
        """Take one frame, uint8 (H, W, 3), on the encoder's thread."""

    @abstractmethod
    def _finish(self) -> None:
        """Write what is left, after the last frame."""


def playable(audio: np.ndarray, begin: int, end: int) -> np.ndarray:
    """These samples, finite, within full scale and silent past the last. Ask for few, and a film is never copied."""
    samples, part = np.zeros((2, end - begin), np.float32), audio[:, begin:end]
    samples[:, : part.shape[1]] = np.nan_to_num(part, posinf=0, neginf=0).clip(-1, 1)
    return samples
