"""Read a finished MP4 as a viewer would: the shape, its colour, where it goes, and what it sounds like."""

import math
import os
from dataclasses import dataclass

import numpy as np

from h3.bench.toy.scene import COLOURS, DIRECTIONS, PITCHES, RADII, Rgb
from h3.core.geometry import FPS
from h3.media import read_clip

_CONTRAST = 0.3  # the distance in RGB from the background at which a pixel is the shape's
_AREAS = (0.7 * 2 * RADII[0] ** 2, 1.3 * 3.24 * RADII[1] ** 2)  # pixels: the smallest triangle to the largest square
_FILLS = {"triangle": 0.5, "circle": math.pi / 4, "square": 1.0}  # of the box around it
_WHOLE = 0.9  # the share of the frames that must show one shape
_TRAVEL = 4.0  # pixels a second. The slowest shape makes 6.5
_IN_TUNE = 1.03  # half a semitone
_PURE = 0.8  # the share of the sound's power that must be in tune


@dataclass(frozen=True)
class Seen:
    """A field is None where the clip shows no one shape, or has no one tone."""

    shape: str | None
    rgb: Rgb | None
    direction: str | None
    pitch: str | None
    pan_error: float | None  # between the tone's side and the shape's, as a share of the shape's room

    @property
    def colour(self) -> str | None:
        rgb = self.rgb
        return rgb and min(COLOURS, key=lambda name: math.dist(COLOURS[name], rgb))


def measure(path: str | os.PathLike[str]) -> Seen:
    frames, audio, rate = read_clip(path)
    assert audio is not None and rate is not None
    inside = shape_pixels(frames)
    whole, centres = track(inside)
    if whole.mean() < _WHOLE:
        return Seen(None, None, None, _pitch(audio, rate), None)
    red, green, blue = np.median(frames[inside].astype(np.float32) / 255, axis=0).tolist()
    times = np.flatnonzero(whole) / FPS
    sides = (centres[whole, 0] - np.mean(RADII)) / (frames.shape[2] - 2 * np.mean(RADII))
    pan_error = float(np.abs(pans(audio, len(frames))[whole] - sides).mean())
    direction = _direction(times, centres[whole])
    return Seen(_shape(inside[whole]), (red, green, blue), direction, _pitch(audio, rate), pan_error)


def shape_pixels(frames: np.ndarray) -> np.ndarray:
    """bool (T, H, W): those that stand out from the first frame's ground."""
    pixels = frames.astype(np.float32) / 255
    return np.linalg.norm(pixels - np.median(pixels[0], axis=(0, 1)), axis=-1) > _CONTRAST


def _shape(inside: np.ndarray) -> str:
    filled = float(np.median(inside.sum((1, 2)) / inside.any(1).sum(1) / inside.any(2).sum(1)))
    return min(_FILLS, key=lambda name: abs(_FILLS[name] - filled))


def track(inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From bool (T, H, W): whether each frame has one compact shape, and its centre (T, 2) in pixels."""
    area = inside.sum((1, 2)).clip(min=1)
    centres, spread = [], np.zeros(len(inside))
    for counts in (inside.sum(1), inside.sum(2)):
        places = np.arange(0.5, counts.shape[1])
        centres.append(counts @ places / area)
        spread += counts @ places**2 / area - centres[-1] ** 2
    # The variance over the area is 0.16 for a circle and 0.19 for a triangle. Two shapes, or a smear, give more.
    return (area > _AREAS[0]) & (area < _AREAS[1]) & (spread < 0.25 * area), np.stack(centres, 1)


def _direction(times: np.ndarray, centres: np.ndarray) -> str | None:
    """Over the first five seconds, before any wall. Hops average out."""
    early = times < 5
    velocity = np.polyfit(times[early], centres[early], 1)[0]
    heading = tuple(np.sign(velocity) * (np.abs(velocity) > _TRAVEL))
    return next((name for name, signs in DIRECTIONS.items() if signs == heading), None)


def _pitch(audio: np.ndarray, rate: int) -> str | None:
    power, hertz = (np.abs(np.fft.rfft(audio)) ** 2).sum(0), np.fft.rfftfreq(audio.shape[1], 1 / rate)
    for name, pitch in PITCHES.items():
        if power[(hertz > pitch / _IN_TUNE) & (hertz < pitch * _IN_TUNE)].sum() > _PURE * power.sum():
            return name
    return None


def pans(audio: np.ndarray, frames: int) -> np.ndarray:
    """(frames,): 0 for all left and 1 for all right."""
    left, right = np.sqrt([np.square(part).mean(1) for part in np.array_split(audio, frames, axis=1)]).T
    return np.arctan2(right, left) / (math.pi / 2)
