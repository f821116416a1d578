"""The EAGLE3 draft: one dense Llama layer that guesses the next tokens from three of the target's residual streams.

Its row i pairs the target's features at position i with token i + 1, and predicts token i + 2.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from h3.kernels.msa.kv_cache import LayerCache
from h3.m3.layers import kernels_for, rotation
from h3.m3.step_graph import Replay


def tapped_layers(layers: int) -> list[int]:
    """The target layers whose inputs the draft was trained on."""
    return [2, layers // 2, layers - 3]


def tensor_shapes(config: Any) -> dict[str, tuple[int, ...]]:
    """The tensors of the released draft's format."""
    hidden, inner = config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
    layer = {
        **dict.fromkeys(["input_layernorm", "hidden_norm", "post_attention_layernorm"], (hidden,)),
        "self_attn.q_proj": (queries, 2 * hidden),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (keys, 2 * hidden)),
        "self_attn.o_proj": (hidden, queries),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (inner, hidden)),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {
        **dict.fromkeys(["embed_tokens", "lm_head"], (config.vocab_size, hidden)),
        **dict.fromkeys(["fc_norm.0", "fc_norm.1", "fc_norm.2", "norm"], (hidden,)),
        "fc": (hidden, 3 * hidden),
        **{f"layers.0.{name}": shape for name, shape in layer.items()},
    }
    return {f"{name}.weight": shape for name, shape in shapes.items()}


class Draft:
    """Proposes a chain of `tokens` tokens a round, each its own most likely."""

    def __init__(self, config: Any, tensors: Mapping[str, Tensor], *, context: int, tokens: int) -> None:
        weights = {name.removesuffix(".weight").removeprefix("layers.0."): value for name, value in tensors.items()}
        weights["qkv"] = torch.cat([weights.pop(f"self_attn.{part}_proj") for part in "qkv"])
        self.config, self.weights, self.tokens = config, weights, tokens
        self.device = weights["fc"].device
        self.kernels = kernels_for(self.device)
        self.cache = LayerCache.allocate(config.num_key_value_heads, context, weights["fc"], config.head_dim)
        exponents = torch.arange(0, config.head_dim, 2) / config.head_dim
        self.frequencies = (1 / config.rope_parameters["rope_theta"] ** exponents).to(self.device)

        zeros = torch.zeros(tokens + 1, dtype=torch.long, device=self.device)
        features = [weights["embed_tokens"][zeros]] * 3
        self._chain = Replay(self._extend_and_chain, zeros, zeros[:1], zeros[:1], *features)

    def prefill(self, features: Sequence[Tensor], following: Tensor, start: int) -> Tensor:
        """Cache the rows from `start`, given the token that follows each. Returns their outputs."""
        with torch.cuda.device_of(self.frequencies):
            state = self._combine([feature.to(self.device) for feature in features])
            return self._layer(state, following.to(self.device), torch.tensor([start], device=self.device))

    def propose(self, features: Sequence[Tensor], following: Tensor, start: int, last: int) -> Tensor:
        """Guess the tokens after row `last`, the last that was kept of the rows that the target has just checked.

        All the rows are cached from position `start`, with the target's `features` and the token `following` each. The
        kept ones replace what the draft cached while it guessed them; the rest are overwritten before anything reads
        them. After a prefill there is only one row, which is broadcast to the graph's fixed number.
        """
        return self._chain(following, start, last, *features)[0]

    def _extend_and_chain(self, following: Tensor, start: Tensor, last: Tensor, *features: Tensor) -> Sequence[Tensor]:
        state = self._layer(self._combine(features), following, start)[last]
        chain = [F.linear(state, self.weights["lm_head"]).argmax(1)]
        for step in range(1, self.tokens):
            state = self._layer(state, chain[-1], start + last + step)
            chain.append(F.linear(state, self.weights["lm_head"]).argmax(1))
        return (torch.cat(chain),)

    def _combine(self, features: Sequence[Tensor]) -> Tensor:
        normed = [self._norm(feature, f"fc_norm.{number}") for number, feature in enumerate(features)]
        return F.linear(torch.cat(normed, 1), self.weights["fc"])

    def _layer(self, state: Tensor, tokens: Tensor, start: Tensor) -> Tensor:
        """The output after the final norm, which is also the next step's state."""
        weights, config = self.weights, self.config
        pair = [self._norm(weights["embed_tokens"][tokens], "input_layernorm"), self._norm(state, "hidden_norm")]
        projected = F.linear(torch.cat(pair, 1), weights["qkv"]).unflatten(1, (-1, config.head_dim))
        cos, sin = rotation(start, len(state), self.frequencies)
        queries, _ = self.kernels.store(projected, None, cos, sin, self.cache, start, config.rms_norm_eps)
        attended = self.kernels.dense_attention(queries, self.cache, start)
        x = state + F.linear(attended.flatten(1), weights["self_attn.o_proj"])
        normed = self._norm(x, "post_attention_layernorm")
        inner = F.silu(F.linear(normed, weights["mlp.gate_proj"])) * F.linear(normed, weights["mlp.up_proj"])
        return self._norm(x + F.linear(inner, weights["mlp.down_proj"]), "norm")

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return self.kernels.norm(x, self.weights[name], self.config.rms_norm_eps)
