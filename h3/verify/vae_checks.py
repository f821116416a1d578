"""Both VAEs against diffusers in float32, each way."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from h3.bench.gpu_timing import relative_error
from h3.stages.residency import Models
from h3.verify.check_result import CheckResult
from h3.verify.library_models import library_frames, library_moments, library_sound
from h3.verify.trial_clip import TrialClip

_CORNER = 16  # latent cells each way that are decoded: one tile
_ENCODED = 8  # and that are encoded, from the middle of the picture
_MOST = 0.01  # relative error. On a GPU both sides round each convolution's operands to 11 bits


def check_vaes(models: Models, clip: TrialClip) -> Iterator[CheckResult]:
    vae, side = models.video_vae, _ENCODED * models.configs.geometry.latent_scale
    top, left = (max(0, length - side) // 2 for length in clip.frames.shape[1:3])
    frames = clip.frames[:, top : top + side, left : left + side]
    ours, theirs = vae.moments(frames, models.tensors["vae"]).cpu(), library_moments(models, frames)
    yield _near("The video encoder against diffusers", relative_error(ours.chunk(2)[0], theirs.chunk(2)[0]))

    latents = clip.latents[:, :, :_CORNER, :_CORNER]
    theirs, ours = library_frames(models, latents), _frames(models, latents, bits=16)
    error = float((ours - theirs).square().mean().sqrt())  # rounding to whole levels alone gives 0.29
    detail = f"{error:.2f} levels of 255 RMS; the limit is 1"
    yield CheckResult("The video decoder against diffusers", error <= 1, detail)
    psnr = 10 * torch.log10(255**2 / (_frames(models, latents, bits=8) - ours).square().mean())
    yield CheckResult("The 8-bit video decoder", None, f"its PSNR against the exact one is {psnr:.1f} dB")

    sound, tensors = models.audio_vae, models.tensors["audio_vae"]
    latents = sound.encode(clip.samples, tensors)
    both = latents, torch.from_numpy(sound.decode(latents, tensors))
    errors = map(relative_error, both, library_sound(models, clip.samples, latents))
    yield _near("The audio VAE against diffusers", float(np.max(list(errors))))


def _frames(models: Models, latents: Tensor, bits: int) -> Tensor:
    models.video_vae.set_decoder_bits(bits)
    return torch.from_numpy(np.concatenate(list(models.video_vae.decode(latents, models.tensors["vae"])))).float()


def _near(check: str, error: float) -> CheckResult:
    return CheckResult(check, error <= _MOST, f"relative error {error:.1e}; the limit is {_MOST:.1e}")
