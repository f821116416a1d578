"""Which streams of a container a player would choose, and their decoded frames with times."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from h3.errors import InputError
from h3.media.files import DAMAGED, MAX_VIDEO_PIXELS, Warn

_INDEXED = {"mov", "matroska", "avi", "flac"}  # these state their true length, and seek to a key frame
_UNTIMED = {"h264", "hevc", "m4v", "mpegvideo"}  # bare streams, which cannot seek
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
    decoder = _decoder(stream)
    lead = 1 if _family(container) in _INDEXED else 15  # seconds; the others land between key frames
    tick = Fraction(stream.time_base or 1)
    if seek is not None and seek - lead > (stream.start_time or 0) * tick and _family(container) not in _UNTIMED:
        container.seek(int((seek - lead) / tick), stream=stream)
    last, following, shift = None, Fraction(0), Fraction(0)
    for packet in _packets(container, stream):
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            warn("damaged parts were skipped.")
            continue
        for frame in frames:
            if frame.is_corrupt:
                warn("damaged parts were skipped.")
            stamp = frame.best_effort_timestamp
            time = following if stamp is None else stamp * tick + shift
            if last is not None and time < last - Fraction(1, 2):  # joined recordings: the clock starts again
                shift, time = shift + following - time, following
            if isinstance(stream, AudioStream):
                duration = Fraction(frame.samples, frame.sample_rate)
            elif frame.duration:
                duration = frame.duration * tick
            else:
                duration = 1 / Fraction(stream.guessed_rate or 25)
            last, following = time, time + duration
            yield time, duration, frame


def _family(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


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
    return decoder


def _packets(container: InputContainer, stream: VideoStream | AudioStream) -> Iterator[av.Packet | None]:
    """The stream's packets, then None to drain the decoder. Raises if the file ends before its stated length."""
    end = None
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.pts if packet.pts is not None else packet.dts) is not None:
            end = max(end or 0.0, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            yield packet
    stated = (container.duration or 0) / av.time_base
    # An MP4's table was checked on opening, and its edit list may state any length.
    if _family(container) in _INDEXED - {"mov"} and end is not None and end < min(0.9 * stated, stated - 0.25):
        raise InputError(f"{DAMAGED}: it ends at {end:.1f} s of {stated:.1f} s.")
    yield None
