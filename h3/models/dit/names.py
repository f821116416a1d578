"""The DiT's tensors in a diffusers checkpoint."""

import math

from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.naming import TIME_TABLE
from h3.checkpoint.wanted import Wanted

MODALITIES = 3  # AdaLN has separate rows for video, text and audio

# A block's four matrix products, and the layers that are stacked into each.
BLOCK_LAYERS = {
    "qkv": ("attn.to_q", "attn.to_k", "attn.to_v"),
    "out": ("attn.to_out.0",),
    "up": ("ff.net.0.proj",),
    "down": ("ff.net.2",),
}


def block_prefix(layer: int) -> str:
    return f"transformer_blocks.{layer}."


def refiner_prefix(layer: int) -> str:
    return f"token_refiner.refiner_blocks.{layer}."


def block_shapes(config: DitConfig) -> dict[str, tuple[int, ...]]:
    """What a main block and a text refiner block both have."""
    hidden, inner = config.hidden_size, config.num_attention_heads * config.attention_head_dim
    return {
        **{f"norm{n}.weight": (hidden,) for n in (1, 2)},
        **{f"attn.to_{x}.weight": (inner, hidden) for x in "qkv"},
        **{f"attn.norm_{x}.weight": (config.attention_head_dim,) for x in "qk"},
        "attn.to_out.0.weight": (hidden, inner),
        "ff.net.0.proj.weight": (2 * config.ffn_dim, hidden),
        "ff.net.2.weight": (hidden, config.ffn_dim),
    }


def time_embedder_shapes(config: DitConfig) -> dict[str, tuple[int, ...]]:
    inner = config.time_embed_hidden_dim
    return _with_biases(
        {"time_embedder.linear_1": (inner, config.freq_dim), "time_embedder.linear_2": (config.time_embed_dim, inner)}
    )


def wanted(config: DitConfig, time_table: tuple[int, ...] | None = None) -> Wanted:
    """A pruned DiT has a table of the shape `time_table`, (times, width), in place of the time embedder."""
    hidden, time = config.hidden_size, time_table[-1] if time_table else config.time_embed_dim
    patch = config.in_channels * math.prod(config.patch_size)
    with_bias = {
        "proj_in": (hidden, patch),
        "audio_proj_in": (hidden, config.audio_in_channels),
        "context_embedder": (hidden, config.text_dim),
        "norm_out.linear": (2 * hidden, time),
        "proj_out": (patch, hidden),
        "audio_proj_out": (config.audio_in_channels, hidden),
        **{f"{block_prefix(n)}adaln_proj.linear": (MODALITIES * 6 * hidden, time) for n in range(config.num_layers)},
    }
    blocks = [*map(block_prefix, range(config.num_layers)), *map(refiner_prefix, range(config.num_refiner_layers))]
    return Wanted(
        {
            "token_refiner.final_norm.weight": (hidden,),
            "norm_out.norm.weight": (hidden,),
            **({TIME_TABLE: time_table} if time_table else time_embedder_shapes(config)),
            **_with_biases(with_bias),
            **{prefix + name: shape for prefix in blocks for name, shape in block_shapes(config).items()},
        }
    )


def _with_biases(layers: dict[str, tuple[int, int]]) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": shape for name, shape in layers.items()} | {
        f"{name}.bias": shape[:1] for name, shape in layers.items()
    }
