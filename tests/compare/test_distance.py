import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from h3.compare.distance import level, psnr, spectral_distance, ssim
from tests.support.samples import frames, stereo


def test_psnr():
    grey = np.full((2, 8, 8, 3), 100, np.uint8)
    assert psnr(grey, grey) == math.inf
    assert psnr(grey - 1, grey) == psnr(grey + 1, grey) == pytest.approx(48.1308, abs=1e-4)


def test_ssim_follows_its_definition():
    clean = frames(1, 32, 20)
    noisy = np.clip(clean + np.random.default_rng(0).normal(0, 20, clean.shape), 0, 255).astype(np.uint8)
    x, y = (sliding_window_view(clip[0] @ [0.2126, 0.7152, 0.0722], (11, 11)) for clip in (clean, noisy))
    bell = np.exp(-np.add.outer(*[np.arange(-5, 6) ** 2] * 2) / 4.5)

    def mean(windows):
        return (windows * bell / bell.sum()).sum((2, 3), keepdims=True)

    dx, dy, c1, c2 = x - mean(x), y - mean(y), 2.55**2, 7.65**2
    top = (2 * mean(x) * mean(y) + c1) * (2 * mean(dx * dy) + c2)
    expected = (top / (mean(x) ** 2 + mean(y) ** 2 + c1) / (mean(dx**2) + mean(dy**2) + c2)).mean()
    assert 0.3 < expected < 0.95
    assert ssim(noisy, clean) == pytest.approx(expected, abs=1e-6)
    assert ssim(clean, clean) == pytest.approx(1)


def test_half_the_amplitude_is_six_decibels():
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 16_000)).astype(np.float32)
    assert level(noise / 2) - level(noise) == pytest.approx(-6.02, abs=0.01)
    assert spectral_distance(noise / 2, noise) == pytest.approx(6.02, abs=0.01)


def test_the_spectrum_hears_pitch_and_side_but_not_phase():
    tones = stereo(16_000)
    assert spectral_distance(-tones, tones) == 0
    assert spectral_distance(tones[::-1], tones) > 5
    assert spectral_distance(stereo(16_000, left=880), tones) > 5
    assert math.isfinite(spectral_distance(0 * tones, 0 * tones) + level(0 * tones))
