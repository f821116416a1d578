"""The released model's sizes with seeded random weights. Dense time does not depend on the weights' values."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from h3.attention import Attention, plan_attention
from h3.bench.seeded import SeededTensors
from h3.bench.workloads import Workload
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.model_configs import DEMO, DitConfig, ModelConfigs, Part, find_model
from h3.checkpoint.tensors import Shapes, Tensors
from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.events import Monitor
from h3.kernels.block import choose_kernels
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World
from h3.stages.allocator import this_machine
from h3.stages.fastest_linear import LinearTimer

Forward = Callable[[int], tuple[Tensor, Tensor]]  # a step to its video and audio velocities

_VIDEO_VAE = {
    "latent_channels": 24,
    "block_out_channels": [128, 256, 256, 512, 512, 1024],
    "layers_per_block": 2,
    "spatial_downsample_factors": [2, 2, 2, 2, 1, 1],
    "temporal_downsample_factors": [1, 2, 2, 1, 1, 1],
    "decoder_num_layers": 36,
    "decoder_num_attention_heads": 32,
    "decoder_attention_head_dim": 64,
    "clip_length": 17,
    "token_drop": 3,
    "latents_mean": [0.0] * 24,
    "latents_std": [1.0] * 24,
}
_AUDIO_VAE = {
    "latent_channels": 32,
    "encoder_rates": [2, 4, 4, 5, 5],
    "sampling_rate": 32_000,
    "latents_mean": [0.0] * 32,
    "latents_std": [1.0] * 32,
}
_LANGUAGE = {
    "vocab_size": 151_936,
    "hidden_size": 5120,
    "intermediate_size": 25_600,
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_parameters": {"rope_theta": 5e6, "mrope_interleaved": True, "mrope_section": [24, 20, 20]},
}


class FullSize(ModelConfigs):
    """Every part at its released size. The tokenizer is the demo's, which gives a run of "a" a token for each."""

    geometry = Geometry()

    def __init__(self) -> None:
        super().__init__("full size, random weights", find_model(DEMO).folder)

    def part(self, part: Part) -> dict[str, Any]:
        if part == "text_encoder":
            return super().part(part) | {"text_config": _LANGUAGE, "vision_config": {"out_hidden_size": 5120}}
        return {"vae": _VIDEO_VAE, "audio_vae": _AUDIO_VAE}.get(part, {})


class RepeatedTensors(SeededTensors):
    """Every `period`th layer has the same tensors, held once on `home`: a large model in little memory."""

    def __init__(self, shapes: Shapes, dtype: torch.dtype, *, period: int, home: str) -> None:
        super().__init__(shapes, torch.device("cuda"), dtype)
        held: dict[tuple[str, tuple[int, ...]], Tensor] = {}
        self._held: dict[str, Tensor] = {}
        for name, shape in shapes.items():
            key = re.sub(r"\.(\d+)\.", lambda layer: f".{int(layer[1]) % period}.", name, count=1), shape
            if key not in held:
                held[key] = super().read(name).to(home)
            self._held[name] = held[key]

    def read(self, name: str) -> Tensor:
        return self._held[name]


def dit_tensors(config: DitConfig) -> Tensors:
    """Drawn on the GPU at each read, so that they take no memory of their own."""
    return SeededTensors(names.wanted(config).shapes, torch.device("cuda"), torch.bfloat16)


def load_dit(config: DitConfig, tensors: Tensors, settings: Settings, loras: Adapters | None = None) -> Dit:
    device = torch.device("cuda", torch.cuda.current_device())
    loader = Loader(tensors, device, torch.bfloat16, choose_kernels(settings.kernels, device), loras or Adapters())
    linear = LinearTimer(loader.kernels, device).choose(config, settings, this_machine(device, World()))
    return Dit(config, loader, Monitor(), linear=linear)


def attention_for(dit: Dit, work: Workload, settings: Settings) -> Attention:
    steps, head_dim = work.schedule.steps, dit.config.attention_head_dim
    return plan_attention(
        settings.attention, work.layout, steps=steps, head_dim=head_dim, dtype=torch.bfloat16, device=dit.device
    )


def our_forward(dit: Dit, work: Workload, settings: Settings, attention: Attention | None = None) -> Forward:
    attention, world, heads = attention or attention_for(dit, work, settings), World(), dit.config.num_attention_heads
    run = dit.prepare(
        work.layout,
        work.schedule,
        text=work.text,
        given_video=[work.given_video],
        given_audio=[work.given_audio],
        attend=plan_exchange(attention, dit.kernels, world, settings.parallel, rows=work.layout.rows, heads=heads),
        world=world,
        monitor=Monitor(),
    )
    return lambda step: run.forward(work.video, work.audio, step)
