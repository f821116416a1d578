"""Which streams of a container a player would choose, and their decoded frames with times."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from h3.errors import InputError
from h3.media.files import DAMAGED, MAX_VIDEO_PIXELS, Warn
from h3.media.packets import packets_from

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders ignore WebM's alpha


def video_stream(container: InputContainer) -> VideoStream | None:
    """The main moving picture. Cover art and chapter thumbnails do not count."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    return min(streams, key=_rank, default=None)


def sound_stream(container: InputContainer) -> AudioStream | None:
    return min(container.streams.audio, key=_rank, default=None)


def _rank(stream: VideoStream | AudioStream) -> tuple[bool, bool]:
    return stream.codec_context is None, not stream.disposition & Disposition.default


def decode(
    container: InputContainer, stream: VideoStream | AudioStream, warn: Warn, seek: Fraction | None = None
) -> Iterator[tuple[Fraction, Fraction, Any]]:
    """(time, duration, frame) in seconds on the file's clock, from the beginning or from some point before `seek`."""
    decoder, tick = _decoder(stream), Fraction(stream.time_base or 1)
    following, broken = Fraction(0), False
    for packet in chain(packets_from(container, stream, seek), [None]):  # None drains the decoder
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            frames = None
        if packet is not None:
            broken = frames is None
        if frames is None or any(frame.is_corrupt for frame in frames):
            warn("damaged parts were skipped.")
        for frame in frames or ():
            stamp = frame.best_effort_timestamp
            time = following if stamp is None else stamp * tick
            if isinstance(stream, AudioStream):
                duration = Fraction(frame.samples, frame.sample_rate)
            elif frame.duration:
                duration = frame.duration * tick
            else:
                duration = 1 / Fraction(stream.guessed_rate or 25)
            following = time + duration
            yield time, duration, frame
    # A FLAC states no size in bytes, and cutters leave its old length in the header. Only a broken end tells.
    stated = (container.duration or 0) / av.time_base
    if container.format.name == "flac" and broken and following < stated - 0.25:
        raise InputError(f"{DAMAGED}: it ends at {float(following):.1f} s of {stated:.1f} s.")


def _decoder(stream: VideoStream | AudioStream) -> Any:
    decoder: Any = stream.codec_context
    if decoder is None:
        raise InputError(f"its {stream.type} is in a codec that h3 cannot decode.")
    if isinstance(stream, VideoStream):
        if decoder.width * decoder.height > MAX_VIDEO_PIXELS:
            raise InputError(f"{decoder.width}x{decoder.height} is over the limit of {MAX_VIDEO_PIXELS:,} pixels.")
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
            decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        decoder.options = {"max_pixels": str(MAX_VIDEO_PIXELS)}
        decoder.thread_type, decoder.thread_count = "AUTO", 4  # each thread holds frames at full size
    elif decoder.name == "flac":
        decoder.options = {"err_detect": "crccheck+explode"}
    return decoder
