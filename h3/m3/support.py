"""Which models and drafts the decoder can run, judged from their configs alone."""

from collections.abc import Mapping
from typing import Any

from h3.errors import InputError
from h3.m3.draft import tapped_layers


def is_m3(config: Any) -> bool:
    """Whether a transformers config describes MiniMax-M3."""
    return getattr(config, "model_type", None) == "minimax_m3_vl"


def check_target(config: Any, stored: Mapping[str, Any], context: int, on_gpu: bool) -> None:
    """`stored` is config.json itself, because transformers drops the sparse settings that it does not implement."""
    text = config.text_config
    sparse = stored.get("text_config", {}).get("sparse_attention_config") or {}
    quantised = "quantization_config" in stored or "quantization_config" in stored.get("text_config", {})
    _require(
        "This M3 checkpoint",
        {
            "it is quantised; use the bf16 release, or serve this one behind an endpoint": not quantised,
            "its RoPE is scaled": text.rope_parameters["rope_type"] == "default",
            "sparse_init_block is not 0": not sparse.get("sparse_init_block"),
            "sparse_score_type is not max": sparse.get("sparse_score_type", "max") == "max",
            "its index heads differ from its KV heads in number or size": (
                (text.index_n_heads, text.index_head_dim) == (text.num_key_value_heads, text.head_dim)
            ),
            "its local blocks are not between 1 and its top-k": 1 <= text.index_local_blocks <= text.index_topk_blocks,
            "on a GPU, head and block sizes must be 16, 32, 64 or 128": (
                not on_gpu or _tiles(text.head_dim, text.index_block_size)
            ),
        },
    )
    if not 2 <= context <= text.max_position_embeddings:
        raise InputError(f"context must be 2 to {text.max_position_embeddings} tokens for this model, not {context}.")


def check_draft(draft: Any, text: Any, on_gpu: bool) -> None:
    taps = tapped_layers(text.num_hidden_layers)
    _require(
        "This draft",
        {
            "it is not a one-layer LlamaForCausalLMEagle3": (
                draft.architectures == ["LlamaForCausalLMEagle3"] and draft.num_hidden_layers == 1
            ),
            "it lacks fc_norm or norm_output, the EAGLE 3.1 form": (
                getattr(draft, "fc_norm", False) and getattr(draft, "norm_output", False)
            ),
            "it names its own target layers (eagle_config), whose numbers engines read differently": not (
                getattr(draft, "eagle_config", None) or getattr(draft, "eagle_aux_hidden_state_layer_ids", None)
            ),
            "its attention has a sliding window": "sliding_attention"
            not in (getattr(draft, "layer_types", None) or ()),
            "it is quantised": not getattr(draft, "quantization_config", None),
            "its RoPE is scaled": draft.rope_parameters["rope_type"] == "default",
            "its activation is not silu": draft.hidden_act == "silu",
            f"its hidden size is {draft.hidden_size} and the model's is {text.hidden_size}": (
                draft.hidden_size == text.hidden_size
            ),
            f"its vocabulary is not the model's {text.vocab_size} tokens": (
                draft.vocab_size == (getattr(draft, "draft_vocab_size", None) or draft.vocab_size) == text.vocab_size
            ),
            "the model has too few layers to feed it": taps == sorted(taps),
            "on a GPU, its head size must be 16, 32, 64 or 128": not on_gpu or _tiles(draft.head_dim),
        },
    )


def _tiles(*sizes: int) -> bool:
    return set(sizes) <= {16, 32, 64, 128}


def _require(subject: str, conditions: Mapping[str, object]) -> None:
    for problem, met in conditions.items():
        if not met:
            raise InputError(f"{subject} is not supported: {problem}.")
