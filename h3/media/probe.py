"""What a file holds, found from its content."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av

from h3.errors import InputError
from h3.media.container_headers import stated_bytes
from h3.media.container_streams import decode, sound_stream, video_stream
from h3.media.files import DAMAGED, open_container, open_file
from h3.media.packets import measured_seconds
from h3.media.picture import is_animation, open_picture

IN_STEP = 0.1  # seconds; streams that start closer than this differ only by an encoder's lead-in


@dataclass(frozen=True)
class Contents:
    kind: Literal["picture", "animation", "video", "sound"]
    has_sound: bool = False
    origin: Fraction = Fraction(0)  # where playing starts, in seconds on the file's own clock
    seconds: float | None = None  # as the header states it, where that can be trusted
    sample_rate: int | None = None  # None without a sound that can be decoded


def probe(path: Path) -> Contents:
    """Decodes no more than the first frame of each stream."""
    with open_picture(path) as image:
        if image is not None:
            return Contents("animation" if is_animation(image) else "picture")
    (video, _), (sound, samples) = _first_frame(path, "video"), _first_frame(path, "sound")
    rate = None if samples is None else samples.sample_rate  # an HE-AAC header states half of it
    with open_container(path) as container, open_file(path) as file:
        seconds = container.duration / av.time_base if container.duration else None
        stream = video_stream(container)
        if stream is not None and stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        has_sound = sound_stream(container) is not None
        # A cutter leaves a FLAC's old length in its header, and a writer to a pipe leaves a guess.
        name = container.format.name
        if name == "flac" or (name.startswith(("avi", "matroska")) and stated_bytes(file) is None):
            seconds = measured_seconds(container, stream or sound_stream(container))
    if video is not None:
        origin = sound if sound is not None and sound < video - IN_STEP else video
        return Contents("video", has_sound, origin, seconds, rate)
    if stream is not None:
        raise InputError(f"{DAMAGED}: no frame of it can be decoded.")
    if sound is None:
        raise InputError("it holds no picture, video or sound that can be decoded.")
    return Contents("sound", True, sound, seconds, rate)


def _first_frame(path: Path, kind: Literal["video", "sound"]) -> tuple[Fraction | None, Any]:
    """Its time and the frame, or None twice."""
    with open_container(path) as container:
        stream = video_stream(container) if kind == "video" else sound_stream(container)
        # A track that cannot be decoded is reported when it is read: the user may be leaving it out.
        if stream is None or (kind == "sound" and stream.codec_context is None):
            return None, None
        return next(((time, frame) for time, _, frame in decode(container, stream, warn=lambda _: None)), (None, None))
