"""A small seeded DiT, prepared for a sequence with every kind of row."""

import torch

from h3.attention import plan_attention
from h3.bench.accuracy import mixed_layout
from h3.bench.seeded import SeededTensors
from h3.bench.workloads import Workload
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.events import Monitor
from h3.kernels.block import choose_kernels
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World

CONFIG = DitConfig(
    num_attention_heads=2, hidden_size=64, num_layers=3, ffn_dim=96, text_dim=16, time_embed_hidden_dim=16
)


def arithmetic(settings):
    return "fp8" if settings.linear_layers == "auto" else settings.linear_layers


def prepared(device, layout=None, steps=10, tensors=None, **settings):
    """A Run and its Workload."""
    settings, layout, world = load_settings(**settings), layout or mixed_layout(), World()
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    kernels = choose_kernels(settings.kernels, device)
    tensors = tensors or SeededTensors(names.wanted(CONFIG).shapes, device)
    dit = Dit(CONFIG, Loader(tensors, device, dtype, kernels), Monitor(), linear=arithmetic(settings))
    work = Workload.of(layout, CONFIG, device, steps)
    attention = plan_attention(settings.attention, layout, steps=steps, head_dim=128, dtype=dtype, device=device)
    run = dit.prepare(
        layout,
        work.schedule,
        text=work.text,
        given_video=[work.given_video],
        given_audio=[work.given_audio],
        attend=plan_exchange(attention, kernels, world, settings.parallel, rows=layout.rows, heads=2),
        world=world,
        cache=settings.cache,
        monitor=Monitor(),
    )
    return run, work
