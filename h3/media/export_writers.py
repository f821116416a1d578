"""Writing a clip as something other than an MP4: a MOV to edit, its sound alone, an animation, or numbered pictures."""

import io
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import imageio.v3 as imageio
import numpy as np

from h3.core.geometry import FPS
from h3.errors import InputError
from h3.media.clip_writer import ClipWriter
from h3.media.files import printable
from h3.media.movie_writer import MovieWriter, sound_frame
from h3.media.output import filling, replacing

MAX_ANIMATION_PIXELS = 1_500_000_000  # over all frames, which the encoders hold at once; 15 s at 1440p fits

_TICK_MILLISECONDS = {".gif": 10, ".webp": 1}  # the unit in which each format states how long a frame stays


class MovWriter(MovieWriter):
    """ProRes 422 HQ or, if `lossless`, a PNG for each frame. The sound is 24-bit PCM."""

    # QuickTime's older kind of tag holds 64 KiB at most, and a record can be longer.
    _format, _flags = "mov", "+faststart+use_metadata_tags"

    def __init__(self, path: str | os.PathLike[str], *, lossless: bool = False, **clip: Any) -> None:
        super().__init__(path, **clip)
        self._lossless = lossless

    def _add_video_stream(self) -> Any:
        if self._lossless:
            return self._container.add_stream("png", FPS, options={"pred": "paeth"}, pix_fmt="rgb24")
        return self._container.add_stream("prores_ks", FPS, options={"profile": "hq"}, pix_fmt="yuv422p10le")

    def _add_sound_stream(self) -> Any:
        return self._container.add_stream("pcm_s24le", self._rate, layout="stereo")


class WavWriter(ClipWriter):
    """24-bit PCM, as long as the picture."""

    needs_frames = False

    def _open(self, stack: ExitStack) -> None:
        if self._audio is None:
            raise InputError(f"Cannot write {printable(os.fspath(self._path))}: the clip has no sound.")
        _write_wav(stack.enter_context(replacing(self._path)), self._audio, self._samples, self._rate)

    def _add(self, pixels: np.ndarray, index: int) -> None:
        """A WAV has no picture."""

    def _finish(self) -> None:
        """The sound was known, and written, at the start."""


class AnimationWriter(ClipWriter):
    """A GIF or a WebP that loops, without sound."""

    def __init__(self, path: str | os.PathLike[str], *, suffix: str, lossless: bool = False, **clip: Any) -> None:
        super().__init__(path, **clip)
        self._suffix, self._lossless = suffix, lossless
        if self._frames > (most := MAX_ANIMATION_PIXELS // (self._shape[0] * self._shape[1])):
            raise InputError(
                f"Cannot write {printable(os.fspath(path))}: an animation is made in memory, and at this size may "
                f"last {most / FPS:.0f} s, not {self._frames / FPS:.0f} s. Use .mp4, .mov or a folder of PNGs."
            )

    def _open(self, stack: ExitStack) -> None:
        self._partial = stack.enter_context(replacing(self._path))
        self._pictures: list[np.ndarray] = []

    def _add(self, pixels: np.ndarray, index: int) -> None:
        self._pictures.append(pixels)

    def _finish(self) -> None:
        # A 24th of a second is no whole number of ticks. Rounding when each frame starts, and not how long it stays,
        # keeps the errors from adding up.
        tick = _TICK_MILLISECONDS[self._suffix]
        starts = np.rint(np.arange(self._frames + 1) * 1000 / FPS / tick).astype(int) * tick
        options = {"duration": np.diff(starts).tolist(), "loop": 0, "lossless": self._lossless, "quality": 90}
        options |= {"is_batch": False, "save_all": True}
        with imageio.imopen(data := io.BytesIO(), "w", plugin="pillow", extension=self._suffix) as animation:
            while self._pictures:  # each is let go as the encoder takes its copy
                animation.write(self._pictures.pop(0), **options)
        self._partial.write_bytes(data.getbuffer())


class PngFolderWriter(ClipWriter):
    """frame_000000.png and onwards, with sound.wav beside them."""

    def _open(self, stack: ExitStack) -> None:
        self._folder = stack.enter_context(filling(self._path))

    def _add(self, pixels: np.ndarray, index: int) -> None:
        data = imageio.imwrite("<bytes>", pixels, plugin="pillow", extension=".png", is_batch=False)
        (self._folder / f"frame_{index:06d}.png").write_bytes(data)

    def _finish(self) -> None:
        if self._audio is not None:
            _write_wav(self._folder / "sound.wav", self._audio, self._samples, self._rate)


def _write_wav(path: Path, samples: np.ndarray, length: int, rate: int) -> None:
    with av.open(f"file:{path}", "w", format="wav", container_options={"rf64": "auto"}) as container:
        stream: Any = container.add_stream("pcm_s24le", rate, layout="stereo")
        for begin in range(0, length, rate):
            container.mux(stream.encode(sound_frame(samples, begin, min(begin + rate, length), rate)))
        container.mux(stream.encode(None))
