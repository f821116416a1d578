"""One M3 layer on our kernels, over the weights of transformers' module."""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from h3.kernels.msa import plain
from h3.kernels.msa.kv_cache import DECODE_ROWS, LayerCache, Sparsity


def kernels_for(device: torch.device) -> ModuleType:
    if device.type != "cuda":
        return plain
    from h3.kernels.msa import fused  # a CPU build of torch comes without Triton

    return fused


def rotation(start: Tensor, rows: int, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """RoPE's cosines and sines, fp32 (rows, frequencies)."""
    angles = (start + torch.arange(rows, device=start.device))[:, None] * frequencies
    return angles.cos(), angles.sin()


def gain(norm: Any) -> Tensor:
    """A norm's gain in float32. The checkpoint stores the gain minus 1."""
    return 1 + norm.weight.float()


class M3Layer:
    def __init__(self, module: Any, config: Any, context: int) -> None:
        attention, indexer = module.self_attn, module.self_attn.indexer
        self.config, self.mlp, self.output = config, module.mlp, attention.o_proj.weight
        self.device = self.output.device
        self.kernels = kernels_for(self.device)
        self.attention_gain, self.mlp_gain = gain(module.input_layernorm), gain(module.post_attention_layernorm)

        owners = [attention, indexer] if indexer else [attention]
        normed = [(o.q_proj, o.q_norm) for o in owners] + [(o.k_proj, o.k_norm) for o in owners]
        self.projection = _join([linear for linear, _ in normed] + [attention.v_proj])
        self.head_gains = torch.cat(
            [gain(norm).expand(linear.out_features // config.head_dim, -1) for linear, norm in normed]
        )
        self.sparsity = (
            Sparsity(config.index_block_size, config.index_topk_blocks, config.index_local_blocks) if indexer else None
        )
        self.cache = LayerCache.allocate(
            config.num_key_value_heads, context, self.output, config.head_dim, self.sparsity
        )

    def __call__(self, x: Tensor, start: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        kernels, eps = self.kernels, self.config.rms_norm_eps
        projected = F.linear(kernels.norm(x, self.attention_gain, eps), self.projection)
        projected = projected.unflatten(1, (-1, self.config.head_dim))
        queries, index_queries = kernels.store(projected, self.head_gains, cos, sin, self.cache, start, eps)
        if self.sparsity:
            attended = kernels.sparse_attention(queries, index_queries, self.cache, start, self.sparsity)
        else:
            attended = kernels.dense_attention(queries, self.cache, start)
        x = x + F.linear(attended.flatten(1), self.output)
        return self._add_mlp(x, kernels.norm(x, self.mlp_gain, eps))

    def _add_mlp(self, x: Tensor, normed: Tensor) -> Tensor:
        config, kernels, mlp = self.config, self.kernels, self.mlp
        if len(x) > DECODE_ROWS:
            return x + mlp(normed[None])[0]  # transformers groups the rows by expert
        activation = (config.swiglu_alpha, config.swiglu_limit)
        shared = getattr(mlp, "shared_experts", mlp)
        inner = kernels.swiglu(F.linear(normed, shared.gate_up_proj.weight), *activation)
        x = x + F.linear(inner, shared.down_proj.weight)
        if shared is mlp:
            return x
        chosen, weights = kernels.route(
            F.linear(normed.float(), mlp.gate.weight),
            mlp.gate.e_score_correction_bias,
            config.num_experts_per_tok,
            config.routed_scaling_factor,
        )
        experts = mlp.experts
        return kernels.add_experts(x, normed, chosen, weights, experts.gate_up_proj, experts.down_proj, *activation)


def _join(linears: list[nn.Linear]) -> Tensor:
    """The weights as one matrix, for one product. The modules keep views of it, so nothing is held twice."""
    joined = torch.cat([linear.weight for linear in linears])
    for linear, view in zip(linears, joined.split([linear.out_features for linear in linears]), strict=True):
        linear.weight.data = view
    return joined
