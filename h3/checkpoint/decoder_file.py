"""A video decoder in a file of its own, with fewer blocks than the release's. No torch."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from h3.checkpoint.headers import read_header
from h3.checkpoint.naming import part_held, plain_name
from h3.errors import CheckpointError

DECODER_PREFIXES = ("decoder.", "post_quant_conv.")

# What a file's own config must share with the model's, because the shapes of its tensors do not show it.
_SHARED = ("latents_mean", "latents_std", "decoder_num_attention_heads", "decoder_rope_theta", "decoder_rope_dim_ratio")


def with_decoder(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The video VAE's `config`, with the depth of the decoder in this file."""
    header = read_header(path)
    names = [plain_name(name) for name in header.entries]
    blocks = {match[1] for name in names if (match := re.match(r"decoder\.transformer_blocks\.(\d+)\.", name))}
    if part_held(names) != "vae" or not blocks:
        raise CheckpointError(f"{path} is not a decoder of MiniMax-H3's video VAE (files.decoder).")
    if any(name.endswith(".packed_weight") for name in names):
        raise CheckpointError(f"{path} is in FastVideo's packed NVFP4. Use the decoder.safetensors beside it.")
    try:
        teacher = dict(json.loads(header.metadata.get("architecture", "{}")).get("teacher_config", {}))  # LightVAE's
    except (ValueError, TypeError, AttributeError):
        raise CheckpointError(f"{path} is damaged: the architecture in its header cannot be read.") from None
    if other := [key for key in _SHARED if key in teacher and key in config and teacher[key] != config[key]]:
        raise CheckpointError(f"{path} was distilled from another VAE than this model's: its {other[0]} differs.")
    return {**config, "decoder_num_layers": len(blocks)}
