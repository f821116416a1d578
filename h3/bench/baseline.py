"""diffusers on the same weights and inputs, called as its own pipeline calls it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

import torch
from diffusers import AutoencoderKLMiniMaxH3, MiniMaxH3Transformer3DModel
from torch import Tensor

from h3.bench.full_size import Forward
from h3.bench.workloads import Workload
from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.modules import hollow
from h3.checkpoint.tensors import Tensors
from h3.core.layout import Kind
from h3.core.schedule import GIVEN_TIME

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def their_dit(config: DitConfig, tensors: Tensors, dtype: torch.dtype, device: str = "cuda") -> Any:
    return _filled(lambda: MiniMaxH3Transformer3DModel(**asdict(config)), tensors, dtype, device)


def their_forward(model: Any, work: Workload) -> Forward:
    layout, device = work.layout, work.video.device
    video = layout.mask(Kind.GIVEN_PICTURE, Kind.GIVEN_VIDEO, Kind.VIDEO)
    audio = layout.mask(Kind.GIVEN_AUDIO, Kind.AUDIO)
    fixed = {
        "hidden_states": torch.cat([work.given_video, work.video])[None],
        "audio_hidden_states": torch.cat([work.given_audio, work.audio])[None],
        "encoder_hidden_states": work.text[None],
        "token_tags": layout.mask(Kind.TEXT) + 2 * audio,
        "position_ids": layout.positions,
        "video_indices": video.nonzero()[:, 0],
        "audio_indices": audio.nonzero()[:, 0],
        "text_indices": torch.arange(len(work.text)),
    }
    fixed = {name: value.to(device) for name, value in fixed.items()}

    def forward(step: int) -> tuple[Tensor, Tensor]:
        times = torch.full((layout.rows,), 1 - work.schedule.video[step])
        times[layout.mask(Kind.GIVEN_PICTURE, Kind.GIVEN_VIDEO)] = max(GIVEN_TIME, 1 - work.schedule.video[step])
        times[layout.mask(Kind.GIVEN_AUDIO)] = 1
        times[layout.mask(Kind.AUDIO)] = 1 - work.schedule.audio[step]
        distinct, indices = times.unique(return_inverse=True)
        out = model(timestep=distinct.to(device), timestep_indices=indices.to(device), **fixed)
        return out.sample[0, -len(work.video) :], out.audio_sample[0, -len(work.audio) :]

    return forward


def their_decoder(config: dict[str, Any], tensors: Tensors, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Latents to uint8 (frames, H, W, 3). The frames stay on the GPU, which spares diffusers a copy that we make."""
    model = _filled(lambda: AutoencoderKLMiniMaxH3.from_config(config), tensors, dtype, "cuda")
    mean, std = (torch.tensor(values, device="cuda") for values in (_MEAN, _STD))

    def decode(latents: Tensor) -> Tensor:
        pixels = model.decode(latents[None].cuda()).sample[0].permute(1, 2, 3, 0).float()
        return pixels.mul_(std).add_(mean).clamp_(0, 1).mul_(255).round_().byte()

    return decode


def their_encoder(config: dict[str, Any], tensors: Tensors) -> Callable[[Tensor], Tensor]:
    """uint8 (frames, H, W, 3) to the latents' means and log variances."""
    model = _filled(lambda: AutoencoderKLMiniMaxH3.from_config(config), tensors, torch.float32, "cuda")
    mean, std = (torch.tensor(values, device="cuda") for values in (_MEAN, _STD))

    def encode(frames: Tensor) -> Tensor:
        pixels = frames.cuda().float().div_(255).sub_(mean).div_(std).permute(3, 0, 1, 2)
        return model.encode(pixels[None]).latent_dist.parameters[0]

    return encode


def _filled(build: Callable[[], Any], tensors: Tensors, dtype: torch.dtype, device: str) -> Any:
    model = hollow(build)
    cast = cache(lambda tensor, wanted: tensor.to(device, wanted))  # repeated layers stay shared
    state = {
        name: cast(tensors.read(name), torch.float32 if {*name.split(".")} & {*model._keep_in_fp32_modules} else dtype)
        for name in model.state_dict()
    }
    model.load_state_dict(state, assign=True)
    return model.to(device)
