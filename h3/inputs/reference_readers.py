"""Reference files and objects behind one interface: what each is, and how to read it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np
from PIL.Image import Image

from h3.errors import InputError
from h3.inputs.notes import Notes
from h3.media.files import MAX_VIDEO_PIXELS, Warn, printable
from h3.media.picture import read_picture
from h3.media.probe import probe
from h3.media.sound import MAX_CHANNELS, RATES, convert_sound, read_sound
from h3.media.video import TimedFrame, animation_shots, array_shots, video_shots
from h3.request_media import MediaFile, Reference, Sound, Video

_LONGEST = 7 * 24 * 3600  # seconds, for a file that states no length

ReadSound = Callable[[float, int], np.ndarray]  # (seconds at most, rate) to float32 (2, N)


@dataclass(frozen=True)
class ReferenceReader:
    """A reference that has been looked at but not yet decoded."""

    role: Literal["picture", "video", "sound"]
    name: str
    picture: Callable[[], Image] | None = None
    shots: Callable[[], Iterator[TimedFrame]] | None = None
    sound: ReadSound | None = None
    start: float = 0
    seconds: float | None = None  # from `start` on, as far as is known without decoding


def open_source(reference: Reference, name: str, notes: Notes) -> ReferenceReader:
    """`name` is for messages about an object. A file goes by its own."""
    if isinstance(reference, MediaFile):
        name = printable(reference.path.name or reference.path)
    with notes.about(name) as warn:
        if isinstance(reference, MediaFile):
            return _file(reference, name, warn)
        if isinstance(reference, Video):
            return _video(reference, name, warn)
        if isinstance(reference, Sound):
            return ReferenceReader("sound", name, sound=_sound(reference, warn))
        return ReferenceReader("picture", name, picture=partial(read_picture, reference, warn))


def _file(file: MediaFile, name: str, warn: Warn) -> ReferenceReader:
    path, start, found = file.path, file.start, probe(file.path)
    if file.use == "sound" and not found.has_sound:
        raise InputError("its sound was asked for, but it has none.")
    if file.use == "video" and found.kind in ("picture", "sound"):
        raise InputError(f"its video was asked for, but it is a {found.kind}.")
    if found.kind == "picture":
        if start:
            raise InputError("a start time was given, but it is a still picture.")
        return ReferenceReader("picture", name, picture=partial(read_picture, path, warn))
    if start > (2 * found.seconds + 60 if found.seconds else _LONGEST):  # headers can be wrong, but not by this much
        raise InputError(f"the start, {start:g} s, is past its end.")
    if found.kind == "animation":
        return ReferenceReader("video", name, shots=partial(animation_shots, path, start, warn), start=start)
    seconds = None if found.seconds is None else max(0.0, found.seconds - start)
    sound = partial(read_sound, path, found.origin, start, warn=warn) if found.has_sound else None
    if found.kind == "sound" or file.use == "sound":
        return ReferenceReader("sound", name, sound=sound, start=start, seconds=seconds)
    shots = partial(video_shots, path, found.origin, start, warn)
    return ReferenceReader(
        "video", name, shots=shots, sound=None if file.use == "video" else sound, start=start, seconds=seconds
    )


def _video(video: Video, name: str, warn: Warn) -> ReferenceReader:
    frames, fps = video.frames, video.fps
    if not isinstance(frames, np.ndarray) or frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3:
        raise InputError(f"a Video's frames must be a uint8 array (T, H, W, 3), not {_described(frames)}.")
    if not frames.size or frames.shape[1] * frames.shape[2] > MAX_VIDEO_PIXELS:
        raise InputError(f"a Video needs frames of 1 to {MAX_VIDEO_PIXELS:,} pixels, not {frames.shape}.")
    if not isinstance(fps, Real) or not 0.001 <= float(fps) < math.inf:
        raise InputError(f"a Video's fps must be a positive number, not {fps!r:.40}.")
    if video.sound is not None and not isinstance(video.sound, Sound):
        raise InputError(f"a Video's sound must be an h3.Sound, not {_described(video.sound)}.")
    sound = None if video.sound is None else _sound(video.sound, warn)
    return ReferenceReader(
        "video", name, shots=partial(array_shots, frames, float(fps)), sound=sound, seconds=len(frames) / fps
    )


def _sound(sound: Sound, warn: Warn) -> ReadSound:
    samples = sound.samples
    if not isinstance(samples, np.ndarray) or samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise InputError(f"a Sound's samples must be a float array (channels, N), not {_described(samples)}.")
    samples = np.atleast_2d(samples)
    if not samples.size:
        raise InputError("the sound is empty.")
    if len(samples) > MAX_CHANNELS:
        raise InputError(f"a Sound's samples must be (channels, N), not {samples.shape}. Transpose them.")
    if not isinstance(sound.rate, Real) or not RATES[0] <= float(sound.rate) <= RATES[-1] or sound.rate % 1:
        raise InputError(f"a Sound's rate must be {RATES[0]:,} to {RATES[-1]:,} whole Hz, not {sound.rate!r:.40}.")
    source_rate = int(sound.rate)
    return lambda seconds, rate: convert_sound(samples[:, : int(seconds * source_rate)], source_rate, rate, warn)


def _described(value: object) -> str:
    return f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
