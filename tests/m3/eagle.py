"""The released draft's forward pass, written apart from h3's: whole sequences, no cache, transformers' Llama parts."""

import torch
import torch.nn.functional as F
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

from tests.m3.tiny import draft_config, draft_tensors

TAPS = (2, 3, 4)  # (2, N // 2, N - 3) for the tiny model's 7 layers


class Eagle:
    def __init__(self, tensors):
        self.tensors = tensors
        self.rope = LlamaRotaryEmbedding(LlamaConfig.from_dict(draft_config()))

    def linear(self, name, x):
        return F.linear(x, self.tensors[f"{name}.weight"])

    def norm(self, name, x):
        return F.rms_norm(x, x.shape[-1:], self.tensors[f"{name}.weight"], 1e-6)

    def states(self, hidden_states):
        """From transformers' `hidden_states` of the target."""
        parts = [self.norm(f"fc_norm.{number}", hidden_states[layer].cpu()) for number, layer in enumerate(TAPS)]
        return self.linear("fc", torch.cat(parts, -1))

    def outputs(self, states, following):
        embedded = self.norm("layers.0.input_layernorm", self.tensors["embed_tokens.weight"][following])
        pair = torch.cat([embedded, self.norm("layers.0.hidden_norm", states)], -1)
        q, k, v = (
            self.linear(f"layers.0.self_attn.{p}_proj", pair).unflatten(2, (-1, 16)).transpose(1, 2) for p in "qkv"
        )
        q, k = apply_rotary_pos_emb(q, k, *self.rope(q, torch.arange(q.shape[2])[None]))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        residual = states + self.linear("layers.0.self_attn.o_proj", attended.transpose(1, 2).flatten(2))
        x = self.norm("layers.0.post_attention_layernorm", residual)
        inner = F.silu(self.linear("layers.0.mlp.gate_proj", x)) * self.linear("layers.0.mlp.up_proj", x)
        return self.norm("norm", residual + self.linear("layers.0.mlp.down_proj", inner))

    def chain(self, states, following, count):
        for _ in range(count):
            output = self.outputs(states, following)[:, -1:]
            states = torch.cat([states, output], 1)
            following = torch.cat([following, self.linear("lm_head", output).argmax(-1)], 1)
        return following[0, -count:].tolist()


def train(hidden_states, tokens, prompt_length, steps):
    """A draft fitted to the continuation in `tokens`, from the target's features and then from its own outputs."""
    eagle = Eagle({name: tensor.requires_grad_() for name, tensor in draft_tensors().items()})
    optimiser = torch.optim.Adam(eagle.tensors.values(), 1e-2)
    for _ in range(steps):
        states, loss = eagle.states(hidden_states)[:, :-2], 0
        for _ in range(3):
            outputs = eagle.outputs(states, tokens[:, 1:-1])
            logits = eagle.linear("lm_head", outputs[0, prompt_length - 1 :])
            loss += F.cross_entropy(logits, tokens[0, prompt_length + 1 :])
            states = torch.cat([states[:, :prompt_length], outputs[:, prompt_length - 1 : -1]], 1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return {name: tensor.detach() for name, tensor in eagle.tensors.items()}
