"""Sound of any rate and layout to stereo float32 at the model's rate."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from h3.errors import InputError
from h3.media.container_streams import decode, sound_stream
from h3.media.files import DAMAGED, Warn, open_container
from h3.media.probe import IN_STEP

RATES = range(1_000, 768_001)
MAX_CHANNELS = 64

_SILENCE = 1e-4  # -80 dB
_GAP = 0.05  # seconds; smaller jumps in time stamps are jitter
_LONGEST = 6 * 3600
_OVERLOAD = 8  # lossy codecs and effects overshoot full scale, but never this far
_USUAL_LAYOUTS = {3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_LEFT = {"FL", "BL", "SL", "FLC", "WL", "DL", "TFL", "TBL", "TSL", "SDL", "BFL", "SSL", "BIL"}
_RIGHT = {"FR", "BR", "SR", "FRC", "WR", "DR", "TFR", "TBR", "TSR", "SDR", "BFR", "SSR", "BIR"}


@dataclass(frozen=True)
class _Run:
    """Samples that follow one another at one rate."""

    time: Fraction
    rate: int
    blocks: list[np.ndarray]


def audio_fault(samples: np.ndarray) -> str | None:
    """What makes a waveform (channels, N) useless, as a sentence, or None if it is a real sound."""
    if not samples.size:
        return "The sound is empty."
    if not np.isfinite(samples).all():
        return "The sound holds NaN or infinity."
    if np.abs(samples).max() < _SILENCE:
        return "The sound is silent."
    if np.ptp(samples, axis=-1).max() < _SILENCE:
        return f"The sound is stuck at the constant value {samples.flat[0]:.3g}."
    return None


def read_sound(path: Path, origin: Fraction, start: float, seconds: float, rate: int, warn: Warn) -> np.ndarray:
    """float32 (2, N): up to `seconds` of sound, from `start` seconds after `origin` on the file's clock."""
    zero, runs, following = origin + Fraction(start), list[_Run](), Fraction(0)
    with open_container(path) as container:
        stream = sound_stream(container)
        if stream is None:
            raise InputError("it has no sound track.")
        for stamp, duration, frame in decode(container, stream, warn, seek=zero if start else None):
            time = stamp - zero
            if time + duration < -IN_STEP:  # a little is kept for the resampler to settle on
                continue
            if time >= seconds or following >= seconds:
                break
            if not runs or frame.sample_rate != runs[-1].rate or time - following > _GAP:
                runs.append(_Run(time, frame.sample_rate, []))
                following = time
            runs[-1].blocks.append(_stereo(_floats(frame), [channel.name for channel in frame.layout.channels], warn))
            following += duration
    if runs and runs[-1].time > _LONGEST:
        raise InputError(f"{DAMAGED}: its sound's time stamps jump by hours.")
    samples, end = np.zeros((2, math.ceil(min(seconds, max(0.0, float(following)) + 1) * rate)), np.float32), 0
    for run in runs:
        block, at = resample_sound(np.concatenate(run.blocks, axis=1), run.rate, rate), round(run.time * rate)
        if at - end > IN_STEP * rate:
            warn("its sound starts late or has gaps, which were filled with silence.")
        block, at = block[:, max(0, -at) : max(0, samples.shape[1] - at)], max(0, at)
        end = at + block.shape[1]
        samples[:, at:end] = block
    return _levelled(samples[:, :end], warn)


def convert_sound(samples: np.ndarray, source_rate: int, rate: int, warn: Warn) -> np.ndarray:
    """float (channels, N) to float32 (2, M) at `rate`."""
    stereo = _stereo(samples.astype(np.float32), ["NONE"] * len(samples), warn)
    return _levelled(resample_sound(stereo, source_rate, rate), warn)


def _floats(frame: av.AudioFrame) -> np.ndarray:
    """float32 (channels, N), full scale 1."""
    values = frame.to_ndarray()
    if not frame.format.is_planar:
        values = values.reshape(-1, frame.layout.nb_channels).T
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
    peak = float(np.abs(samples).max(initial=0))
    if peak <= _OVERLOAD:
        return samples
    warn(f"its samples reach {peak:.5g} where full scale is 1, and were turned down to that.")
    return samples / peak
