"""A stream's packets, on a clock that never jumps, from the key frame before a given time."""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import Stream

_INDEXED = ("mov", "matroska")  # only these are sure to seek to a key frame, and to know its time
_LEAD = 1  # seconds; a sound's decoder needs some packets to settle, and frames are stored out of order
_JOINABLE = ("mpegts", "mpeg")  # recordings in these are joined by putting one's bytes after the other's
_LONGEST_PAUSE = 10  # seconds; in those, FFmpeg's own command also takes a longer one for a join


def packets_from(container: InputContainer, stream: Stream, time: Fraction | None) -> Iterator[av.Packet]:
    """All that is needed to decode from `time`, in seconds on the file's clock. With None, every packet."""
    packets = (packet for packet in _on_one_clock(container) if packet.stream.index == stream.index)
    if time is None:
        return packets
    target = int((time - _LEAD) / Fraction(stream.time_base or 1))
    if target > (stream.start_time or 0) and _family(container) in _INDEXED:
        container.seek(target, stream=stream)
    return _from_key_frame(packets, target)


def measured_seconds(container: InputContainer, stream: Stream | None) -> float | None:
    """From the start of a stream's first packet to the end of its last."""
    packets = () if stream is None else packets_from(container, stream, None)
    spans = [(stamp, stamp + (packet.duration or 0)) for packet in packets if (stamp := _stamp(packet)) is not None]
    return float((max(spans)[1] - min(spans)[0]) * (stream.time_base or 1)) if stream and spans else None


def _from_key_frame(packets: Iterator[av.Packet], target: int) -> Iterator[av.Packet]:
    """Drop what comes before the last key frame up to `target`. Passing over packets costs little; decoding does."""
    held: list[av.Packet] = []
    for packet in packets:
        stamp = _stamp(packet)
        if packet.is_keyframe and stamp is not None and stamp <= target:
            held.clear()
        held.append(packet)
        if packet.is_keyframe if stamp is None else stamp > target:  # with no time stamps, frames must be counted
            break
    yield from held
    yield from packets


def _on_one_clock(container: InputContainer) -> Iterator[av.Packet]:
    """Where recordings were joined, the later one is moved to follow on: all its streams by the same amount."""
    pause = _LONGEST_PAUSE if _family(container) in _JOINABLE else float("inf")
    shifts: dict[int, float] = {}  # seconds added to the time stamps, by stream
    latest: dict[int, float] = {}  # the time of the last packet, by stream
    newest_shift, end = 0.0, None
    for packet in container.demux():
        if not packet.size or packet.stream.type not in ("video", "audio"):
            continue
        index, tick = packet.stream.index, float(packet.time_base)
        shift = shifts.setdefault(index, newest_shift)
        if packet.dts is not None:
            time = packet.dts * tick + shift
            if end is not None and (time < latest.get(index, time) - 0.5 or time > end + pause):
                if shift == newest_shift:  # the first stream to reach this join
                    newest_shift += end - time
                time, shift = time - shift + newest_shift, newest_shift
            shifts[index], latest[index] = shift, time
            end = max(time if end is None else end, time + (packet.duration or 0) * tick)
            packet.dts += round(shift / tick)
        if packet.pts is not None:
            packet.pts += round(shift / tick)
        yield packet


def _stamp(packet: av.Packet) -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def _family(container: InputContainer) -> str:
    return container.format.name.split(",")[0]
