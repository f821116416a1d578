"""Time per token of five real-shape M3 layers and the real head, beside transformers on the same random weights.

A random draft is never accepted, so the draft's figure is the cost of a round, not a speed-up.
"""

import time
from typing import Any

import torch
from torch import Tensor
from transformers import LlamaConfig, MiniMaxM3VLConfig

from h3.bench.gpu_timing import relative_error, seconds
from h3.m3.decoder import Decoder
from h3.m3.draft import Draft, tensor_shapes
from h3.m3.loading import M3

SPARSE = [0, 0, 1, 1, 1]  # two dense layers, then three with sparse attention and 128 experts
PROMPT, NEW, CONTEXT = 8192, 32, 32768
TEXT: dict[str, Any] = {"eos_token_id": None}  # the rest are transformers' defaults, which are the released shape


def run() -> dict[str, Any]:
    torch.manual_seed(0)
    model = _random_model()
    prompt = torch.randint(model.config.text_config.vocab_size, (1, PROMPT), device=model.device)
    tokens, expected, transformers_ms = _transformers(model, prompt)

    decoder = Decoder(model, context=CONTEXT)
    token_ms = _round_ms(decoder, prompt)
    prefill = seconds(lambda: decoder.generate({"input_ids": prompt}, max_new_tokens=1, temperature=0), repeats=3)
    # The median, because in bf16 a near-tie now and then sends a token to another expert.
    errors = [relative_error(decoder.target.step(tokens[n], PROMPT + n)[0], expected[n]) for n in range(NEW)]
    error = sorted(errors)[NEW // 2]
    if not error < 0.1:
        raise AssertionError(f"The logits are {error:.3g} away from transformers'.")
    return {
        "dense_layers": SPARSE.count(0),
        "sparse_layers": SPARSE.count(1),
        "prompt_tokens": PROMPT,
        "prefill_ms": prefill * 1000,
        "token_ms": token_ms,
        "transformers_token_ms": transformers_ms,
        "speedup": transformers_ms / token_ms,
        "round_with_3_draft_tokens_ms": _round_ms(Decoder(model, _random_draft(model), context=CONTEXT), prompt),
        "median_logit_error": error,
    }


def _random_model() -> Any:
    rope = {"rope_type": "default", "rope_theta": 5e6, "partial_rotary_factor": 0.5}
    layers = {"moe_layer_freq": SPARSE, "sparse_attention_config": {"sparse_attention_freq": SPARSE}}
    text = {"num_hidden_layers": len(SPARSE), "rope_parameters": rope, **layers, **TEXT}
    config = MiniMaxM3VLConfig(text_config=text, vision_config={"num_hidden_layers": 1})
    with torch.device("cuda"):
        model = M3._from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    for layer in model.model.language_model.layers[SPARSE.count(0) :]:
        layer.mlp.gate.float()
    return model


def _random_draft(model: Any) -> Draft:
    text = model.config.text_config
    shared = ("hidden_size", "vocab_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    config = LlamaConfig(intermediate_size=3 * text.hidden_size, **{name: getattr(text, name) for name in shared})
    tensors = {
        name: model.lm_head.weight.new_empty(shape).normal_(float(len(shape) == 1), 0.02)
        for name, shape in tensor_shapes(config).items()
    }
    return Draft(config, tensors, context=CONTEXT, tokens=3)


def _transformers(model: Any, prompt: Tensor) -> tuple[list[Tensor], list[Tensor], float]:
    """Greedy steps on transformers' own forward and cache: each step's token and logits, and the median time."""
    cache = None
    for chunk in prompt.split(1024, 1):  # its dense mask for the whole prompt would not fit beside the weights
        out = model(input_ids=chunk, cache=cache, use_cache=True, logits_to_keep=1)
        cache = out.cache
    tokens, logits = [], [out.logits[0]]

    def step() -> None:
        tokens.append(logits[-1].argmax(1))
        logits.append(model(input_ids=tokens[-1][None], cache=cache, use_cache=True).logits[0])

    median = seconds(step, repeats=NEW, warmups=0)
    return tokens, logits[1:], median * 1000


def _round_ms(decoder: Decoder, prompt: Tensor) -> float:
    """The median time between two rounds of a greedy `generate`."""
    times: list[float] = []
    decoder.generate(
        {"input_ids": prompt}, max_new_tokens=NEW, temperature=0, on_tokens=lambda _: times.append(time.perf_counter())
    )
    return float(torch.tensor(times, dtype=torch.float64).diff().median()) * 1000
