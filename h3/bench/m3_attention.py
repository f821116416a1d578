"""One M3 layer's index scoring, top-k and attention at batch 1, beside dense decode in torch and transformers' path.

Every contender is replayed as one CUDA graph over many layers' caches, as in a decode step, so none pays for Python.
Between two visits to a cache the others push several times the L2's size through it, so every read is cold.
"""

import statistics
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import MiniMaxM3VLTextConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import build_attention_mask_from_topk
from transformers.models.minimax_m3_vl.modeling_minimax_m3_vl import MiniMaxM3VLAttention

from h3.bench.gpu_timing import relative_error
from h3.kernels.msa import fused, plain
from h3.kernels.msa.kv_cache import LayerCache, Sparsity
from h3.m3.step_graph import Replay

LAYERS_BY_LENGTH = {8192: 64, 32768: 32, 131072: 16, 1048576: 8}
HEADS, GROUPS, DIM, VERIFY_ROWS = 64, 4, 128, 4
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def run() -> dict[str, Any]:
    torch.manual_seed(0)
    return {str(length): _measure(length, layers) for length, layers in LAYERS_BY_LENGTH.items()}


def _measure(length: int, layers: int) -> dict[str, Any]:
    caches = [
        LayerCache(_random(GROUPS, length, DIM), _random(GROUPS, length, DIM), _random(length, DIM))
        for _ in range(layers)
    ]
    queries, index_queries = _random(VERIFY_ROWS, HEADS, DIM), _random(VERIFY_ROWS, GROUPS, DIM)
    query, index_query = queries[:1], index_queries[:1]
    last, verify_start = (torch.tensor([length - rows], device=queries.device) for rows in (1, VERIFY_ROWS))
    one = partial(fused.sparse_attention, query, index_query, start=last, sparsity=Sparsity())
    verify = partial(fused.sparse_attention, queries, index_queries, start=verify_start, sparsity=Sparsity())
    error = _checked(
        verify(caches[0]), plain.sparse_attention(queries, index_queries, caches[0], verify_start, Sparsity())
    )

    sparse_us, verify_us = _microseconds(one, caches), _microseconds(verify, caches)
    dense = _torch_dense(query, caches, fused.dense_attention(query, caches[0], last))
    figures = {
        "sparse_us": sparse_us,
        "verify_us": verify_us,
        "verify_over_one_row": verify_us / sparse_us,
        "torch_dense_us": dense,
        "fastest_dense_tb_per_s": 2 * caches[0].keys.nbytes / min(dense.values()) / 1e6,
        "speedup_over_dense": min(dense.values()) / sparse_us,
        "our_dense_us": _microseconds(partial(fused.dense_attention, query, start=last), caches),
        "relative_error": error,
    }
    if length <= 32768:
        theirs = _transformers_path(query, index_query, length)
        _checked(one(caches[0]), theirs(caches[0]))
        theirs_us = _microseconds(theirs, caches[:8])
        figures |= {"transformers_us": theirs_us, "speedup_over_transformers": theirs_us / sparse_us}
    return figures


def _torch_dense(query: Tensor, caches: Sequence[LayerCache], expected: Tensor) -> dict[str, float]:
    """Each SDPA back end that takes the shape, with native GQA and with a group's heads folded into query rows."""

    def attend(shaped: Tensor, cache: LayerCache) -> Tensor:
        return F.scaled_dot_product_attention(shaped, cache.keys[None], cache.values[None], enable_gqa=True)

    times = {}
    for name, backend in BACKENDS.items():
        for layout, shaped in [("gqa", query.view(1, HEADS, 1, DIM)), ("folded", query.view(1, GROUPS, -1, DIM))]:
            with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
                try:
                    result = attend(shaped, caches[0])
                except RuntimeError:
                    continue
                _checked(result.reshape_as(expected), expected)
                times[f"{name}_{layout}"] = _microseconds(partial(attend, shaped), caches)
    return times


def _transformers_path(query: Tensor, index_query: Tensor, length: int) -> Callable[[LayerCache], Tensor]:
    """transformers' indexer, mask and SDPA call, spared the projections, norms, RoPE and cache growth."""
    config = MiniMaxM3VLTextConfig(num_hidden_layers=1, layer_types=["indexed_attention"], attn_implementation="sdpa")
    with torch.device("meta"):
        module = MiniMaxM3VLAttention(config, 0)
    indexer = module.indexer
    indexer.q_proj = indexer.q_norm = indexer.k_norm = nn.Identity()
    del indexer.k_proj
    indexer.k_proj = lambda x: x[..., :DIM]  # the new index key, which the cache below ignores
    no_rope, counts = query.new_empty(1, 1, 0), torch.arange(length + 1, device=query.device)[None]
    heads = query.view(1, HEADS, 1, DIM)

    def attend(cache: LayerCache) -> Tensor:
        stored = SimpleNamespace(update_compressed_states=lambda *_: cache.index_keys[None])
        _, tokens = indexer(index_query.view(1, 1, -1), (no_rope, no_rope), counts, stored)
        mask = build_attention_mask_from_topk(config, tokens, heads, length).repeat_interleave(HEADS // GROUPS, dim=1)
        return sdpa_attention_forward(module, heads, cache.keys[None], cache.values[None], mask)[0][0]

    return attend


def _microseconds(attend: Callable[[LayerCache], Tensor], caches: Sequence[LayerCache]) -> float:
    """The median time of a layer, over up to 30 replays."""
    nothing = caches[0].keys.new_empty(0)
    replay = Replay(lambda _: [attend(cache) for cache in caches], nothing)
    times: list[float] = []
    while len(times) < 30 and sum(times) < 100:
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        replay(nothing)  # keeps the GPU busy while the timed replay is launched
        before.record()
        replay(nothing)
        after.record()
        after.synchronize()
        times.append(before.elapsed_time(after))
    return statistics.median(times) * 1000 / len(caches)


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _checked(result: Tensor, reference: Tensor) -> float:
    error = relative_error(result, reference)
    if not error < 1e-2:
        raise AssertionError(f"Attention is {error:.3g} away from its reference.")
    return error
