"""Small random checkpoints, written by diffusers and transformers themselves."""

import json
import shutil
import warnings
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKLMiniMaxH3,
    AutoencoderKLMiniMaxH3Audio,
    MiniMaxH3Scheduler,
    MiniMaxH3Transformer3DModel,
)
from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration

from h3.checkpoint.model_configs import ModelConfigs

TINY = ModelConfigs("tiny", Path(__file__).with_name("tiny"))  # configs, and a tokenizer with a token for each byte

# The released model's proportions, shrunk.
USUAL = {
    "index": {"canvas_short_edge": 64, "canvas_max_pixels": 64 * 96, "reference_image_short_edge": 64},
    "shifts": (12.0, 3.0),
    "transformer": {},
    "vae": {},
    "audio_vae": {},
}

# As little as possible in common with it: widths that are no power of two, a patch that is not 2x2, other shifts.
ODD = {
    "index": {"canvas_short_edge": 64, "canvas_max_pixels": 64 * 96, "reference_image_short_edge": 96},
    "shifts": (5.0, 1.5),
    "transformer": {
        "num_attention_heads": 3,
        "attention_head_dim": 24,
        "hidden_size": 40,
        "num_layers": 3,
        "num_refiner_layers": 2,
        "ffn_dim": 52,
        "in_channels": 5,
        "audio_in_channels": 4,
        "patch_size": [1, 4, 4],
        "rope_freq_dim": 3,
        "rope_theta": 500.0,
        "norm_eps": 1e-2,
        "qk_norm_eps": 1e-1,
        "final_norm_eps": 3e-2,
    },
    "vae": {
        "latent_channels": 5,
        "spatial_downsample_factors": [2, 2, 2, 1],
        "decoder_num_attention_heads": 3,
        "decoder_attention_head_dim": 12,
        "decoder_rope_dim_ratio": 0.5,
        "decoder_num_register_tokens": 2,
        "decoder_num_layers": 1,
    },
    "audio_vae": {"latent_channels": 4},
}


def randomise(model, seed):
    """Unit-gain weights, so that every input matters to the output. No gate is 0 and no norm is 1."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith("bias"):
            values = 0.1 * noise
        elif name.endswith("weight_g"):
            values = (0.3 if "conv_post" in name else 1) + 0.05 * noise
        elif parameter.ndim == 1:
            values = 1 + 0.2 * noise
        else:
            values = noise * parameter[0].numel() ** -0.5
        parameter.data.copy_(values)
    return model.eval().requires_grad_(False)


def build_dit(config, seed=1):
    return randomise(MiniMaxH3Transformer3DModel(**config), seed)


def build_vae(cls, config, seed):
    channels = config["latent_channels"]
    statistics = {
        "latents_mean": [0.1 * n - 0.2 for n in range(channels)],
        "latents_std": [0.8 + 0.1 * n for n in range(channels)],
    }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return randomise(cls(**{**config, **statistics}), seed)


def write_checkpoint(folder, shape=USUAL):
    def config(part):
        return {**TINY.part(part), **shape[part]}

    parts = {
        "transformer": build_dit(config("transformer"), 1),
        "transformer_ref": build_dit(config("transformer"), 2),
        "vae": build_vae(AutoencoderKLMiniMaxH3, config("vae"), 3),
        "audio_vae": build_vae(AutoencoderKLMiniMaxH3Audio, config("audio_vae"), 4),
        "text_encoder": randomise(Qwen3VLForConditionalGeneration(Qwen3VLConfig(**TINY.part("text_encoder"))), 5),
    }
    for name, model in parts.items():
        model.save_pretrained(folder / name, max_shard_size="20MB" if name == "audio_vae" else "300KB")
    for name, shift in zip(("scheduler", "audio_scheduler"), shape["shifts"], strict=True):
        MiniMaxH3Scheduler(shift=shift).save_pretrained(folder / name)
    shutil.copytree(TINY.folder / "processor", folder / "processor")

    classes = {name: (type(model).__module__.split(".")[0], type(model).__name__) for name, model in parts.items()}
    classes |= dict.fromkeys(("scheduler", "audio_scheduler"), ("diffusers", "MiniMaxH3Scheduler"))
    classes |= {"processor": ("transformers", "Qwen3VLProcessor"), "tokenizer": ("transformers", "Qwen2Tokenizer")}
    index = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks", **shape["index"]}
    for name, hint in classes.items():
        subfolder = "processor" if name == "tokenizer" else name
        index[name] = [*hint, {"type_hint": hint, "pretrained_model_name_or_path": str(folder), "subfolder": subfolder}]
    (folder / "modular_model_index.json").write_text(json.dumps(index))
    return folder
