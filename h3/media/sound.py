"""Sound of any rate and layout to stereo float32 at the model's rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from h3.errors import InputError
from h3.media.container_streams import decode, sound_stream
from h3.media.files import DAMAGED, Warn, open_container
from h3.media.probe import IN_STEP

RATES = range(1_000, 768_001)
MAX_CHANNELS = 64

_SILENCE = 1e-4  # -80 dB
_SLIP = 0.02  # seconds that the samples may lie from their time stamps: under half a frame
_JITTER = 0.25  # seconds; time stamps that stray for less than this and come back are only untidy
_LONGEST_GAP = 3600  # seconds; a longer one is a broken time stamp, and would fill the memory with silence
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_OVERLOAD = 8  # lossy codecs and effects overshoot full scale, but never this far
_USUAL_LAYOUTS = {3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_LEFT = {"FL", "BL", "SL", "FLC", "WL", "DL", "TFL", "TBL", "TSL", "SDL", "BFL", "SSL", "BIL"}
_RIGHT = {"FR", "BR", "SR", "FRC", "WR", "DR", "TFR", "TBR", "TSR", "SDR", "BFR", "SSR", "BIR"}


@dataclass(frozen=True)
class _Block:
    """The samples of one packet."""

    time: float  # seconds from the start of what is read, by its time stamp
    rate: int
    samples: np.ndarray  # float32 (2, N)

    @property
    def seconds(self) -> float:
        return self.samples.shape[1] / self.rate


def audio_fault(samples: np.ndarray) -> str | None:
    """What makes a waveform (channels, N) useless, as a sentence, or None if it is a real sound."""
    if not samples.size:
        return "The sound is empty."
    lowest, highest = samples.min(axis=-1), samples.max(axis=-1)  # these carry a NaN along, and copy nothing
    if not np.isfinite([lowest, highest]).all():
        return "The sound holds NaN or infinity."
    if np.abs([lowest, highest]).max() < _SILENCE:
        return "The sound is silent."
    if (highest - lowest).max() < _SILENCE:
        return f"The sound is stuck at the constant value {samples.flat[0]:.3g}."
    return None


def read_sound(path: Path, origin: Fraction, start: float, seconds: float, rate: int, warn: Warn) -> np.ndarray:
    """float32 (2, N): up to `seconds` of sound, from `start` seconds after `origin` on the file's clock."""
    zero, blocks, heard = origin + Fraction(start), list[_Block](), 0.0
    with open_container(path) as container:
        stream = sound_stream(container)
        if stream is None:
            raise InputError("it has no sound track.")
        for stamp, duration, frame in decode(container, stream, warn, seek=zero if start else None):
            time = float(stamp - zero)
            if time + duration < -IN_STEP:  # a little is kept for the resampler to settle on
                continue
            if time >= seconds + _SLIP or heard > 2 * seconds + 1:  # the second, for time stamps that stand still
                break
            heard += duration
            if time > heard + _LONGEST_GAP:
                raise InputError(f"{DAMAGED}: its sound breaks off for {(time - heard) / 3600:.0f} hours.")
            stereo = _stereo(_floats(frame), [channel.name for channel in frame.layout.channels], warn)
            blocks.append(_Block(time, frame.sample_rate, stereo))
    length = min(seconds, max((block.time + block.seconds + 1 for block in blocks), default=0))
    samples, end = np.zeros((2, math.ceil(length * rate)), np.float32), 0
    for run in _runs(blocks):
        joined = resample_sound(np.concatenate([block.samples for block in run], axis=1), run[0].rate, rate)
        at = round(run[0].time * rate)
        if at - end > IN_STEP * rate and at < samples.shape[1]:
            warn("its sound starts late or has gaps, which were filled with silence.")
        joined, at = joined[:, max(0, -at) : max(0, samples.shape[1] - at)], max(0, at)
        samples[:, at : at + joined.shape[1]] = joined
        end = max(end, at + joined.shape[1]) if joined.size else end
    return _levelled(samples[:, :end], warn)


def _runs(blocks: list[_Block]) -> Iterator[list[_Block]]:
    """Blocks to play without a break. A new run starts where the time stamps part from the samples and stay apart."""
    played = np.cumsum([0, *(block.seconds for block in blocks)])[:-1]
    offsets, first = np.array([block.time for block in blocks]) - played, 0
    for index, (block, horizon) in enumerate(zip(blocks, np.searchsorted(played, played + _JITTER), strict=True)):
        slips = offsets[index:horizon] - offsets[first]
        if block.rate != blocks[first].rate or slips.min() > _SLIP or slips.max() < -_SLIP:
            yield blocks[first:index]
            first = index
    if blocks:
        yield blocks[first:]


def convert_sound(samples: np.ndarray, source_rate: int, rate: int, warn: Warn) -> np.ndarray:
    """float (channels, N) to float32 (2, M) at `rate`."""
    stereo = _stereo(samples.astype(np.float32), ["NONE"] * len(samples), warn)
    return _levelled(resample_sound(stereo, source_rate, rate), warn)


def _floats(frame: av.AudioFrame) -> np.ndarray:
    """float32 (channels, N), full scale 1."""
    kind, channels = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    planes: Any = frame.planes
    if frame.format.is_planar:
        values = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in planes[:channels]])
    else:
        values = np.frombuffer(planes[0], kind, frame.samples * channels).reshape(-1, channels).T
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    scale = 2.0 ** (8 * values.itemsize - 1)
    return values.astype(np.float32) / scale - (values.dtype.kind == "u")


def _stereo(samples: np.ndarray, names: list[str], warn: Warn) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise InputError("the sound holds NaN or infinity.")
    if len(samples) <= 2:
        return samples if len(samples) == 2 else np.repeat(samples, 2, axis=0)
    warn(f"its {len(samples)} channels were mixed down to stereo.")
    if set(names) == {"NONE"} and len(names) in _USUAL_LAYOUTS:
        names = [channel.name for channel in av.AudioLayout(_USUAL_LAYOUTS[len(names)]).channels]
    # ITU-R BS.775: the front pair whole, the others 3 dB down, no LFE. Scaled so that it cannot clip.
    gains = np.array([[name not in _RIGHT for name in names], [name not in _LEFT for name in names]], np.float32)
    gains *= [0 if name.startswith("LFE") else 1 if name in ("FL", "FR") else math.sqrt(0.5) for name in names]
    return gains / max(1.0, gains.sum(axis=1).max()) @ samples


def resample_sound(samples: np.ndarray, source_rate: int, rate: int) -> np.ndarray:
    if source_rate not in RATES:
        raise InputError(f"a sample rate of {source_rate} Hz is outside {RATES[0]:,} to {RATES[-1]:,} Hz.")
    if source_rate == rate:
        return samples
    padded = np.pad(samples, ((0, 0), (0, source_rate // 10)))  # the filter gives nothing for less than its own length
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(padded), format="fltp", layout="stereo")
    frame.sample_rate = source_rate
    resampler = av.AudioResampler("fltp", "stereo", rate)
    blocks = [block.to_ndarray() for block in resampler.resample(frame) + resampler.resample(None)]
    return np.concatenate(blocks, axis=1)[:, : -(-samples.shape[1] * rate // source_rate)]


def _levelled(samples: np.ndarray, warn: Warn) -> np.ndarray:
    peak = float(max(samples.max(initial=0), -samples.min(initial=0)))
    if peak <= _OVERLOAD:
        return samples
    warn(f"its samples reach {peak:.5g} where full scale is 1, and were turned down to that.")
    return samples / peak
