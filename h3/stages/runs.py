"""Frames that pass by a few at a time, so that a film of any length needs the same memory."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from h3.clip import Runs
from h3.core.geometry import Size
from h3.media.shape import stretch


def each_frame(runs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    return (frame for run in runs for frame in run)


def between(runs: Runs, frames: range) -> Runs:
    """Only these frames. Every run is still drawn, because ranks that share a decoder must all see it through."""
    first = 0
    for run in runs:
        if len(kept := run[max(0, frames.start - first) : max(0, frames.stop - first)]):
            yield kept
        first += len(run)


def resized(runs: Runs, size: Size) -> Runs:
    for run in runs:
        same = run.shape[1:3] == (size.height, size.width)
        yield run if same else np.stack([stretch(Image.fromarray(frame), size) for frame in run])
