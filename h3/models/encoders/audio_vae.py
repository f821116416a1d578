"""Sound to latents and back, through diffusers' audio VAE. Always float32: bfloat16 comes out 20 dB too quiet."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLMiniMaxH3Audio
from torch import Tensor

from h3.checkpoint.modules import empty, fill, hollow, shapes_of
from h3.checkpoint.tensors import Tensors, Wanted

# Long sound is processed in pieces of at most _PIECE latents, to bound memory. The longest single clip is one piece.
# Pieces read _MARGIN more latents on each side than they keep, well past the reach of the decoder's convolutions.
_PIECE, _MARGIN = 610, 40
# A CPU decodes a film in smaller pieces: freed activations stay in the heap, which grows to about twice one piece's.
_CPU_PIECE = 200


class AudioVae:
    def __init__(self, config: dict[str, Any], device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # diffusers' use of weight_norm
            self._model = hollow(lambda: AutoencoderKLMiniMaxH3Audio.from_config(config))
        self._device, self._hop = device, math.prod(config["encoder_rates"])  # samples in one latent
        self.stays = True  # whether the weights stay on the device after a call
        self._mean, self._std = (torch.tensor(config[key], device=device) for key in ("latents_mean", "latents_std"))

    @property
    def wanted(self) -> Wanted:
        return Wanted(shapes_of(self._model))

    def encode(self, samples: np.ndarray, tensors: Tensors) -> Tensor:
        """float32 (2, N) to (2, latents, channels) on the CPU. The end is padded to a whole latent."""
        model = self._loaded(tensors)

        def encode(first: int, last: int) -> Tensor:
            wave = torch.tensor(samples[:, first * self._hop : last * self._hop], device=self._device)[:, None]
            return ((model.encode(wave).latent_dist.mode().transpose(1, 2) - self._mean) / self._std).cpu()

        pieces = [encode(*read)[:, kept] for read, kept in _pieces(-(-samples.shape[1] // self._hop), _PIECE)]
        self._leave()
        return torch.cat(pieces, 1)

    def decode(self, latents: Tensor, tensors: Tensors) -> np.ndarray:
        model, done = self._loaded(tensors), 0
        samples = np.empty((2, latents.shape[1], self._hop), np.float32)
        for read, kept in _pieces(latents.shape[1], _CPU_PIECE if self._device.type == "cpu" else _PIECE):
            scaled = latents[:, slice(*read)].to(self._device) * self._std + self._mean
            piece = model.decode(scaled.transpose(1, 2)).sample.reshape(2, -1, self._hop)[:, kept].cpu().numpy()
            samples[:, done : done + piece.shape[1]] = piece
            done += piece.shape[1]
        self._leave()
        return samples.reshape(2, -1)

    def _leave(self) -> None:
        if not self.stays:
            self.release()

    def release(self) -> None:
        """Take the weights off the device until they are next needed."""
        empty(self._model)
        for module in self._model.modules():
            vars(module).pop("weight", None)  # weight_norm leaves each call's product behind

    def _loaded(self, tensors: Tensors) -> AutoencoderKLMiniMaxH3Audio:
        if next(self._model.parameters()).is_meta:
            fill(self._model, tensors, "", self._device, torch.float32)
        return self._model


def _pieces(latents: int, size: int) -> list[tuple[tuple[int, int], slice]]:
    """For each piece, the (start, stop) of the latents that it reads, and the slice of its result to keep."""
    if latents <= _PIECE:
        return [((0, latents), slice(None))]
    stride = size - 2 * _MARGIN
    starts = [(max(0, start - _MARGIN), start) for start in range(0, latents, stride)]
    return [
        ((first, start + stride + _MARGIN), slice(start - first, start - first + stride)) for first, start in starts
    ]
