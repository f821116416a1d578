"""diffusers' and transformers' own models on the weights in use, with one layer on the device at a time."""

import copy
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio, MiniMaxH3Transformer3DModel
from torch import Tensor, nn
from transformers import Qwen3VLConfig, Qwen3VLModel

from h3.bench.baseline import their_forward
from h3.bench.workloads import Workload
from h3.checkpoint.model_configs import Part
from h3.checkpoint.modules import empty, fill, hollow
from h3.checkpoint.naming import TIME_TABLE
from h3.checkpoint.tensors import Tensors, upload
from h3.models.encoders.qwen_config import LAYERS
from h3.models.encoders.video_vae import PIXEL_MEAN, PIXEL_STD
from h3.stages.residency import Models

_LAYER = re.compile(r"(.+\.)?(transformer_blocks|refiner_blocks|language_model\.layers)\.\d+")


def library_velocities(models: Models, part: Part, work: Workload, step: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Of the picture and of the sound."""
    config, tensors = models.configs.dit(part), models.tensors[part]
    pruned = TIME_TABLE in models.wanted(part).shapes
    table = upload(tensors.read(TIME_TABLE), models.device, torch.float32) if pruned else None
    config = config if table is None else replace(config, time_embed_dim=table.shape[1])
    model = hollow(lambda: MiniMaxH3Transformer3DModel(**asdict(config)))
    if table is not None:
        _feed_adaln_from(table, model)
    with _streamed(model, tensors, "", models.device, dtype, skip=("time_embedder.",) if pruned else ()):
        return their_forward(model, work)(step)


def library_text(models: Models, ids: Tensor, dtype: torch.dtype) -> Tensor:
    """(rows, text_dim): what the last layer that H3 reads gives for a prompt with no pictures."""
    config = Qwen3VLConfig.from_dict(copy.deepcopy(models.configs.part("text_encoder")))
    config.text_config.num_hidden_layers = LAYERS
    model, outputs = hollow(lambda: Qwen3VLModel(config)), []
    model.language_model.norm = nn.Identity()  # ComfyUI's files lack it
    model.language_model.layers[-1].register_forward_hook(lambda _, __, output: outputs.append(output))
    with _streamed(model, models.tensors["text_encoder"], "model.", models.device, dtype, skip=("visual.",)):
        model(input_ids=ids[None].to(models.device), use_cache=False)
    return outputs[0][0].cpu()


def library_frames(models: Models, latents: Tensor) -> Tensor:
    """float32 (frames, H, W, 3) from 0 to 255, decoded in float32 from (channels, t, h, w)."""
    model = hollow(lambda: AutoencoderKLMiniMaxH3.from_config(models.configs.part("vae")))
    mean, std = (torch.tensor(model.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    with _streamed(model, models.tensors["vae"], "", models.device, torch.float32):
        pixels = model.decode((latents * std + mean)[None].to(models.device)).sample[0].permute(1, 2, 3, 0).cpu()
    return 255 * (pixels * torch.tensor(PIXEL_STD) + torch.tensor(PIXEL_MEAN)).clamp(0, 1)


def library_moments(models: Models, frames: np.ndarray) -> Tensor:
    """The means and log variances of uint8 (frames, H, W, 3), encoded in float32."""
    model = hollow(lambda: AutoencoderKLMiniMaxH3.from_config(models.configs.part("vae")))
    pixels = ((torch.tensor(frames) / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)).permute(3, 0, 1, 2)
    with _streamed(model, models.tensors["vae"], "", models.device, torch.float32):
        return model.encode(pixels[None].to(models.device)).latent_dist.parameters[0].cpu()


def library_sound(models: Models, samples: np.ndarray, latents: Tensor) -> tuple[Tensor, Tensor]:
    """`samples`, (2, N), encoded; and `latents`, (2, latents, channels), decoded."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # diffusers' use of weight_norm
        model = hollow(lambda: AutoencoderKLMiniMaxH3Audio.from_config(models.configs.part("audio_vae")))
    mean, std = (torch.tensor(model.config[key]) for key in ("latents_mean", "latents_std"))
    fill(model, models.tensors["audio_vae"], "", models.device, torch.float32)
    encoded = model.encode(torch.tensor(samples, device=models.device)[:, None]).latent_dist.mode().mT.cpu()
    return (encoded - mean) / std, model.decode((latents * std + mean).mT.to(models.device)).sample[:, 0].cpu()


@contextmanager
def _streamed(
    model: Any, tensors: Tensors, prefix: str, device: torch.device, dtype: torch.dtype, skip: tuple[str, ...] = ()
) -> Iterator[None]:
    """Each repeated layer has its weights only while it runs. The rest stay, but for names that start as in `skip`."""
    layers = {f"{name}.": module for name, module in model.named_modules() if _LAYER.fullmatch(name)}
    precise = set(getattr(model, "_keep_in_fp32_modules", None) or ())
    rest = {
        name: upload(tensors.read(prefix + name), device, torch.float32 if precise & {*name.split(".")} else dtype)
        for name in model.state_dict()
        if not name.startswith((*layers, *skip))
    }
    model.load_state_dict(rest, strict=False, assign=True)
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device))

    def enter(name: str, layer: nn.Module, _: object) -> None:
        fill(layer, tensors, prefix + name, device, dtype)

    with ExitStack() as stack:
        stack.callback(empty, model)
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_pre_hook(partial(enter, name)))
            stack.enter_context(layer.register_forward_hook(lambda layer, *_: empty(layer)))
        yield


def _feed_adaln_from(table: Tensor, model: Any) -> None:
    """diffusers has no pruned DiT. Its AdaLN layers get the table's rows here, and its time embedding goes unused."""
    rows: list[Tensor] = []

    def look_up(_: nn.Module, inputs: tuple[Tensor]) -> None:
        places = inputs[0].float() * (len(table) - 1)
        weights = 1 - (places[:, None] - torch.arange(len(table), device=table.device)).abs()
        rows[:] = [weights.clamp_min(0) @ table]

    def feed(layer: nn.Linear, _: object) -> tuple[Tensor]:
        return (rows[0].to(layer.weight.dtype),)

    model.time_embedder = nn.Linear(model.config.freq_dim, 1, device=table.device)
    model.time_proj.register_forward_pre_hook(look_up)
    for adaln in (model.norm_out, *(block.adaln_proj for block in model.transformer_blocks)):
        adaln.linear.register_forward_pre_hook(feed)
