"""From a whole video and its sound to latents."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from h3.clip import Runs
from h3.core.geometry import Geometry
from h3.events import Advance
from h3.stages.conditioning import finite
from h3.stages.residency import Models
from h3.stages.runs import each_frame

_CHUNKS = 7  # in one call of the encoder: a 5 s clip


def frames_at_once(geometry: Geometry) -> int:
    return _CHUNKS * geometry.chunk_frames + geometry.chunk_latents


def encode_video(models: Models, runs: Runs, frames: int, advance: Advance) -> Tensor:
    """17n + 5 frames. The encoder takes each chunk alone, so calls can be joined where a chunk begins."""
    geometry, source, parts = models.configs.geometry, each_frame(runs), []
    stride, most = _CHUNKS * geometry.chunk_frames, frames_at_once(geometry)
    batch: list[np.ndarray] = []
    for first in range(0, frames - geometry.chunk_latents, stride):
        batch = batch[stride:]  # a call ends on the start of a chunk, which the next call encodes whole
        batch += islice(source, most - len(batch))
        moments = models.video_vae.moments(np.stack(batch), models.tensors["vae"]).cpu()
        last = first + len(batch) == frames
        parts.append(moments if last else moments[:, : _CHUNKS * geometry.chunk_latents])
        advance(len(batch) if last else stride)
    return finite(models.video_vae.draw(torch.cat(parts, 1)), "the video")


def encode_sound(models: Models, samples: np.ndarray, frames: int) -> Tensor:
    """`samples`, at the model's rate, are cut or padded with silence to last as long as the frames."""
    geometry = models.configs.geometry
    length = geometry.audio_latents(frames) * geometry.audio_hop
    fitted = np.pad(samples[:, :length], ((0, 0), (0, max(0, length - samples.shape[1]))))
    return finite(models.audio_vae.encode(fitted, models.tensors["audio_vae"]), "the sound")
