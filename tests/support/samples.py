"""Seeded pictures, videos and sounds in memory."""

import numpy as np
from PIL import Image


def picture(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def frames(count, width, height, seed=0):
    still = np.asarray(picture(width, height, seed))
    return np.stack([np.roll(still, 2 * n, axis=1) for n in range(count)])


def stereo(samples, left=440, right=1250):
    """A different tone on each side, at 32 kHz."""
    return (0.5 * np.sin(2 * np.pi * np.array([[left], [right]]) * np.arange(samples) / 32_000)).astype(np.float32)
