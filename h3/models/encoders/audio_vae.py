"""Sound to latents and back. Always float32: bfloat16 comes out 20 dB too quiet."""

import math
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from h3.checkpoint.tensors import Tensors, Wanted
from h3.models.encoders.sound_networks import Weights, decode_wave, encode_wave, read_weights
from h3.models.encoders.vae_shapes import AudioVaeConfig

# Long sound is processed in pieces of at most _PIECE latents, to bound memory. The longest single clip is one piece.
# Pieces read _MARGIN more latents on each side than they keep, well past the reach of the decoder's convolutions.
_PIECE, _MARGIN = 610, 40
# A CPU decodes a film in smaller pieces: freed activations stay in the heap, which grows to about twice one piece's.
_CPU_PIECE = 200


class AudioVae:
    def __init__(self, config: dict[str, Any], device: torch.device) -> None:
        self._config, self._device = AudioVaeConfig.read(config), device
        self._hop = math.prod(self._config.encoder_rates)  # samples in one latent
        self.stays = True  # whether the decoder's weights stay on the device after a call
        self._decoder: Weights | None = None
        self._loading = threading.Lock()
        self._mean, self._std = torch.tensor([self._config.latents_mean, self._config.latents_std])

    @property
    def wanted(self) -> Wanted:
        return Wanted({**self._config.encoder_shapes, **self._config.decoder_shapes})

    def encode(self, samples: np.ndarray, tensors: Tensors) -> Tensor:
        """float32 (2, N) to (2, latents, channels) on the CPU. The end is padded to a whole latent."""
        weights = read_weights(self._config.encoder_shapes, tensors, self._device)

        def encode(first: int, last: int) -> Tensor:
            wave = torch.tensor(samples[:, first * self._hop : last * self._hop], dtype=torch.float32)[:, None]
            wave = pad(wave, (0, -wave.shape[2] % self._hop)).to(self._device)
            return (encode_wave(wave, weights, self._config).cpu() - self._mean) / self._std

        pieces = _pieces(-(-samples.shape[1] // self._hop), _PIECE)
        return torch.cat([encode(*read)[:, kept] for read, kept in pieces], 1)

    def load_decoder(self, tensors: Tensors) -> Weights:
        """Put the decoder on the device, unless it is there. Any thread may call this ahead of `decode`."""
        with self._loading:
            if self._decoder is None:
                self._decoder = read_weights(self._config.decoder_shapes, tensors, self._device)
                if self._device.type == "cuda":
                    torch.cuda.current_stream(self._device).synchronize()
            return self._decoder

    def decode(self, latents: Tensor, tensors: Tensors) -> np.ndarray:
        weights, done = self.load_decoder(tensors), 0
        samples = np.empty((2, latents.shape[1], self._hop), np.float32)
        for read, kept in _pieces(latents.shape[1], _CPU_PIECE if self._device.type == "cpu" else _PIECE):
            scaled = (latents[:, slice(*read)].cpu() * self._std + self._mean).to(self._device)
            piece = decode_wave(scaled.mT, weights, self._config).reshape(2, -1, self._hop)[:, kept].cpu().numpy()
            samples[:, done : done + piece.shape[1]] = piece
            done += piece.shape[1]
        if not self.stays:
            self.release()
        return samples.reshape(2, -1)

    def release(self) -> None:
        """Take the weights off the device until they are next needed."""
        with self._loading:
            self._decoder = None


def _pieces(latents: int, size: int) -> list[tuple[tuple[int, int], slice]]:
    """For each piece, the (start, stop) of the latents that it reads, and the slice of its result to keep."""
    if latents <= _PIECE:
        return [((0, latents), slice(None))]
    stride = size - 2 * _MARGIN
    starts = [(max(0, start - _MARGIN), start) for start in range(0, latents, stride)]
    return [
        ((first, start + stride + _MARGIN), slice(start - first, start - first + stride)) for first, start in starts
    ]
