"""A tiny random M3 and a draft for it, in the released checkpoints' formats."""

import json

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, MiniMaxM3SparseForConditionalGeneration, MiniMaxM3VLConfig

from h3.m3.draft import tensor_shapes

VOCABULARY, IMAGE, VIDEO, HIDDEN, LAYERS = 64, 62, 63, 32, 7


def text_config(**text):
    """Rows attend to 3 blocks of 16, so blocks are dropped from 49 tokens on."""
    kinds = [0] + [1] * (text.get("num_hidden_layers", LAYERS) - 1)
    return {
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "num_hidden_layers": len(kinds),
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "intermediate_size": 16,
        "dense_intermediate_size": 48,
        "shared_intermediate_size": 24,
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "swiglu_limit": 1.5,
        "moe_layer_freq": kinds,
        "sparse_attention_config": {
            "sparse_attention_freq": kinds,
            "sparse_num_index_heads": 2,
            "sparse_index_dim": 16,
            "sparse_block_size": 16,
            "sparse_topk_blocks": 3,
            "sparse_local_block": 1,
            "sparse_init_block": 0,
            "sparse_score_type": "max",
        },
        "rope_theta": 5000000,
        "partial_rotary_factor": 0.5,
        "bos_token_id": None,
        "eos_token_id": None,
        **text,
    }


def tiny_config(*, image_token=IMAGE, video_token=VIDEO, **text):
    vision = {"hidden_size": 24, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return MiniMaxM3VLConfig(
        text_config=text_config(**text),
        vision_config=vision,
        image_token_index=image_token,
        video_token_index=video_token,
        projector_hidden_size=16,
    )


def write_m3(folder, *, dtype=torch.float32, **config):
    """Write config and weights (no tokenizer) and return the folder's name. `config` goes to `tiny_config`."""
    model = MiniMaxM3SparseForConditionalGeneration(tiny_config(**config))
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        spread = 0.2 if tensor.ndim == 1 else 1 if "embed_tokens" in name else tensor.shape[-1] ** -0.5
        tensor.copy_(torch.randn(tensor.shape, generator=generator) * spread)
    model.to(dtype).save_pretrained(folder)
    return str(folder)


def draft_config(**changes):
    return {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "hidden_size": HIDDEN,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rope_theta": 5e6,
        "rms_norm_eps": 1e-6,
        "vocab_size": VOCABULARY,
        "draft_vocab_size": changes.get("vocab_size", VOCABULARY),
        "fc_norm": True,
        "norm_output": True,
        **changes,
    }


def draft_tensors(**changes):
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for name, shape in tensor_shapes(LlamaConfig.from_dict(draft_config(**changes))).items():
        noise = torch.randn(shape, generator=generator)
        tensors[name] = 1 + 0.2 * noise if len(shape) == 1 else noise * shape[1] ** -0.5
    return tensors


def write_draft(folder, tensors=None, **changes):
    """Write a draft, random unless `tensors` are given, and return the folder's name."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(draft_config(**changes)))
    save_file(tensors or draft_tensors(**changes), folder / "model.safetensors")
    return str(folder)


def prompt(length, *, seed=0, media=False):
    """Inputs as the processor gives them. `media` adds a picture of 6 tokens and a video of 4."""
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(IMAGE, (1, length), generator=generator)
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if media:
        tokens[0, 3:9], tokens[0, 20:24] = IMAGE, VIDEO
        inputs |= {
            "pixel_values": torch.randn(24, 1176, generator=generator),
            "image_grid_thw": torch.tensor([[1, 4, 6]]),
            "pixel_values_videos": torch.randn(16, 1176, generator=generator),
            "video_grid_thw": torch.tensor([[2, 2, 4]]),
        }
    return inputs
