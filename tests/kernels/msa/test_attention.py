"""The Triton kernels against their torch versions. tests/m3 holds those to transformers."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from h3.bench.gpu_timing import relative_error
from h3.kernels.msa import fused, plain, selection
from h3.kernels.msa.kv_cache import LayerCache, Sparsity
from h3.m3.step_graph import Replay

SMALL, REAL = Sparsity(block=16, top=3, local=1), Sparsity()


def layer(device, rows, capacity, *, groups=2, heads=6, dim=16, dtype=torch.float32, seed=0):
    """Random queries, index queries and cache. Past any row's position the cache is full of stale keys."""
    generator = torch.Generator(device).manual_seed(seed)
    shapes = [
        (rows, heads, dim),
        (rows, groups, dim),
        (groups, capacity, dim),
        (groups, capacity, dim),
        (capacity, dim),
    ]
    queries, index_queries, *cache = (
        torch.randn(shape, generator=generator, device=device, dtype=dtype) for shape in shapes
    )
    return queries, index_queries, LayerCache(*cache)


def real_layer(device, rows, capacity):
    return layer(device, rows, capacity, groups=4, heads=64, dim=128, dtype=torch.bfloat16)


def same_blocks(*arguments):
    ours, in_torch = fused.choose_blocks(*arguments), plain.choose_blocks(*arguments)
    return ours.sort().values.tolist() == in_torch.sort().values.tolist()


@pytest.fixture
def few_lanes(monkeypatch):
    """So that a short cache puts several blocks in a lane, as a long one does."""
    monkeypatch.setattr(selection, "LANES", 4)


@pytest.mark.parametrize(
    ("rows", "start"),
    [(1, 0), (2, 31), (3, 190), (2, 207), (9, 44)],
    ids=["first token", "few blocks", "across a block edge", "past the limit", "prefill"],
)
def test_attention_equals_its_twin(device, few_lanes, rows, start):
    queries, index_queries, cache = layer(device, rows, 208)
    at = torch.tensor([start], device=device)
    sparse, dense = (queries, index_queries, cache, at, SMALL), (queries, cache, at)
    torch.testing.assert_close(fused.sparse_attention(*sparse), plain.sparse_attention(*sparse))
    torch.testing.assert_close(fused.dense_attention(*dense), plain.dense_attention(*dense))


@settings(max_examples=12)
@given(start=st.integers(0, 330), local=st.integers(1, 2), seed=st.integers(0, 99), tied=st.booleans())
def test_top_k_is_exact_and_breaks_ties_towards_early_blocks(device, start, local, seed, tied):
    _, index_queries, cache = layer(device, 2, 320, seed=seed)
    if tied:
        index_queries = index_queries.sign()
        cache.index_keys.sign_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "LANES", 4)
        assert same_blocks(index_queries, cache, torch.tensor([start], device=device), Sparsity(16, 3, local))


@pytest.mark.parametrize("offset", [0, -100], ids=["positive scores", "negative scores"])
def test_top_k_finds_the_best_blocks_when_they_share_a_lane(device, few_lanes, offset):
    _, index_queries, cache = layer(device, 1, 320)
    cache.index_keys.add_(offset).view(20, 16, 16)[[1, 9, 13]] += 10
    chosen = fused.choose_blocks(index_queries.abs(), cache, torch.tensor([300], device=device), Sparsity(16, 4, 1))
    assert chosen.sort().values.tolist() == [[[1, 9, 13, 18]] * 2]


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [4, 8])
@pytest.mark.parametrize("prefix", [1000, 5118, 40958])
def test_verify_rows_equal_rows_decoded_alone_bit_for_bit(device, prefix, rows):
    queries, index_queries, cache = real_layer(device, rows, 65536)
    start = torch.tensor([prefix], device=device)
    sparse = fused.sparse_attention(queries, index_queries, cache, start, REAL)
    dense = fused.dense_attention(queries, cache, start)
    assert relative_error(sparse, plain.sparse_attention(queries, index_queries, cache, start, REAL)) < 5e-3
    assert relative_error(dense, plain.dense_attention(queries, cache, start)) < 5e-3
    for row in range(rows):
        query, index_query = queries[row : row + 1], index_queries[row : row + 1]
        assert torch.equal(fused.sparse_attention(query, index_query, cache, start + row, REAL)[0], sparse[row])
        assert torch.equal(fused.dense_attention(query, cache, start + row)[0], dense[row])


@pytest.mark.gpu
def test_graph_captured_on_dummies_replays_two_tokens_short_of_the_limit(device):
    limit = 65536
    (_, _, cache), (_, _, in_torch) = real_layer(device, 4, limit), real_layer(device, 4, limit)
    projected = torch.randn(4, 77, 128, device=device).bfloat16()
    cos, sin = torch.ones(4, 32, device=device), torch.zeros(4, 32, device=device)

    def step(projected, start, kernels=fused, cache=cache):
        queries, index_queries = kernels.store(projected, None, cos, sin, cache, start, 1e-6)
        sparse = kernels.sparse_attention(queries, index_queries, cache, start, REAL)
        return sparse, kernels.dense_attention(queries, cache, start)

    dummies = torch.zeros_like(projected), torch.tensor([0], device=device)
    replay = Replay(step, *dummies)
    step(*dummies, plain, in_torch)
    for start in (limit - 2, 5118):
        expected = step(projected, torch.tensor([start], device=device), plain, in_torch)
        for result, reference in zip(replay(projected, start), expected, strict=True):
            assert relative_error(result, reference) < 5e-3
    for name in ("keys", "values", "index_keys"):
        assert torch.equal(getattr(cache, name), getattr(in_torch, name))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "capacity", "start"), [(300, 65536, 1900), (300, 65536, 65000), (4, 2**20, 2**20 - 9)]
)
def test_real_shape_prefill_and_longest_context(device, rows, capacity, start):
    queries, index_queries, cache = real_layer(device, rows, capacity)
    # Small integers make the scores exact, so the kernel and torch must choose alike, ties included.
    index_queries = (index_queries * 4).round()
    cache.index_keys.mul_(4).round_()
    at = torch.tensor([start], device=device)
    assert same_blocks(index_queries, cache, at, REAL)
    sparse = (queries, index_queries, cache, at, REAL)
    assert relative_error(fused.sparse_attention(*sparse), plain.sparse_attention(*sparse)) < 5e-3
    if capacity < 2**20:
        assert (
            relative_error(fused.dense_attention(queries, cache, at), plain.dense_attention(queries, cache, at)) < 5e-3
        )
