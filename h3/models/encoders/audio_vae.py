"""Sound to latents and back, through diffusers' audio VAE. Always float32: bfloat16 comes out 20 dB too quiet."""

import warnings
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLMiniMaxH3Audio
from torch import Tensor

from h3.checkpoint.modules import empty, fill, hollow, shapes_of
from h3.checkpoint.tensors import Tensors, Wanted


class AudioVae:
    def __init__(self, config: dict[str, Any], device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # diffusers' use of weight_norm
            self._model = hollow(lambda: AutoencoderKLMiniMaxH3Audio.from_config(config))
        self._device = device
        self.stays = True  # on the device, after a call
        self._mean, self._std = (torch.tensor(config[key], device=device) for key in ("latents_mean", "latents_std"))

    @property
    def wanted(self) -> Wanted:
        return Wanted(shapes_of(self._model))

    def encode(self, samples: np.ndarray, tensors: Tensors) -> Tensor:
        """float32 (2, N) to (2, latents, channels) on the CPU. The end is padded to a whole latent."""
        wave = torch.tensor(samples, device=self._device)[:, None]
        latents = self._loaded(tensors).encode(wave).latent_dist.mode().transpose(1, 2)
        self._leave()
        return ((latents - self._mean) / self._std).cpu()

    def decode(self, latents: Tensor, tensors: Tensors) -> np.ndarray:
        scaled = latents.to(self._device) * self._std + self._mean
        samples = self._loaded(tensors).decode(scaled.transpose(1, 2)).sample[:, 0].cpu().numpy()
        self._leave()
        return samples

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
