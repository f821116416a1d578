"""How far one clip is from another, in picture and in sound."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from h3.clip import Clip

_LUMA = (0.2126, 0.7152, 0.0722)  # BT.709
_WINDOW, _SIGMA = 11, 1.5  # SSIM's usual Gaussian, in pixels
_FFT = 1024  # samples in a spectrogram's window: 32 ms
_FLOOR_DB = 80  # anything this far below the reference's loudest bin counts as silence
_SILENCE = 1e-20  # a power, which keeps logarithms finite


@dataclass(frozen=True)
class Distance:
    psnr: float  # dB; infinite for equal frames
    ssim: float
    spectral: float  # dB
    loudness: float  # dB above the reference

    @classmethod
    def between(cls, clip: Clip, reference: Clip) -> Self:
        frames, sounds = (clip.frames, reference.frames), (clip.audio, reference.audio)
        return cls(psnr(*frames), ssim(*frames), spectral_distance(*sounds), level(sounds[0]) - level(sounds[1]))


def psnr(frames: np.ndarray, reference: np.ndarray) -> float:
    """Of uint8 (T, H, W, 3), from the mean squared error over the whole clip."""
    error = np.mean([np.square(a.astype(np.float32) - b).mean() for a, b in zip(frames, reference, strict=True)])
    return 10 * math.log10(255**2 / float(error)) if error else math.inf


def ssim(frames: np.ndarray, reference: np.ndarray) -> float:
    """The mean structural similarity of the frames' luma."""
    taps = torch.exp(-((torch.arange(_WINDOW) - _WINDOW // 2) ** 2) / (2 * _SIGMA**2)).double()
    taps /= taps.sum()

    def blur(planes: Tensor) -> Tensor:
        for axis in (-1, -2):
            kept = planes.shape[axis] - _WINDOW + 1
            total = torch.zeros_like(planes.narrow(axis, 0, kept))
            for offset, tap in enumerate(taps.tolist()):
                total.add_(planes.narrow(axis, offset, kept), alpha=tap)
            planes = total
        return planes

    def similarity(pair: tuple[np.ndarray, np.ndarray]) -> float:
        x, y = (torch.from_numpy(frame @ np.array(_LUMA) / 255) for frame in pair)
        mean_x, mean_y, squares, product = blur(torch.stack([x, y, x * x + y * y, x * y]))
        means, crossed = mean_x**2 + mean_y**2, mean_x * mean_y
        brightness = (2 * crossed + 0.01**2) / (means + 0.01**2)
        return float((brightness * (2 * (product - crossed) + 0.03**2) / (squares - means + 0.03**2)).mean())

    return float(np.mean([similarity(pair) for pair in zip(frames, reference, strict=True)]))


def spectral_distance(audio: np.ndarray, reference: np.ndarray) -> float:
    """The root mean square difference between two (2, N) sounds' spectrograms, in dB. Phase does not count."""
    spectra = torch.stft(
        torch.tensor(np.concatenate([audio, reference])), _FFT, window=torch.hann_window(_FFT), return_complex=True
    )
    ours, theirs = (10 * (spectra.abs().square() + _SILENCE).log10()).chunk(2)
    floor = theirs.max() - _FLOOR_DB
    return float((ours.clamp_min(floor) - theirs.clamp_min(floor)).square().mean().sqrt())


def level(audio: np.ndarray) -> float:
    """The mean power, in dB of full scale."""
    return 10 * math.log10(float(np.square(audio, dtype=np.float64).mean()) + _SILENCE)
