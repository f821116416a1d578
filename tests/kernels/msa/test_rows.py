"""The norm, cache and expert kernels against their torch versions."""

import pytest
import torch

from h3.bench.gpu_timing import relative_error
from h3.kernels.msa import fused, plain
from h3.kernels.msa.kv_cache import LayerCache, Sparsity


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("sparse", [True, False], ids=["M3's sparse layer", "the draft's layer"])
def test_store_equals_its_twin_and_drops_rows_past_the_limit(device, sparse):
    projected = torch.randn(3, 11 if sparse else 8, 16, device=device)
    gains = torch.randn(9, 16, device=device) if sparse else None
    angles = torch.randn(3, 4 if sparse else 8, device=device)
    results = []
    for kernels in (fused, plain):
        cache = LayerCache.allocate(2, 32, projected, 16, Sparsity(16, 2) if sparse else None)
        start = torch.tensor([30], device=device)
        results.append([*kernels.store(projected, gains, angles.cos(), angles.sin(), cache, start, 1e-6), vars(cache)])
        assert torch.equal(cache.values[:, 30:], projected[:2, -2:].transpose(0, 1))
        assert not cache.values[:, :30].any()
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("hidden", "width", "dtype", "tolerance"),
    [(24, 12, torch.float32, 1e-5), pytest.param(6144, 3072, torch.bfloat16, 1e-2, marks=pytest.mark.gpu)],
)
def test_norm_and_experts_equal_their_twins(device, hidden, width, dtype, tolerance):
    x, base = torch.randn(2, 3, hidden, device=device, dtype=dtype)
    gain, logits, bias = (torch.randn(shape, device=device) for shape in [(hidden,), (3, 6), (6,)])
    gate_up = torch.randn(6, 2 * width, hidden, device=device, dtype=dtype) * hidden**-0.5
    down = torch.randn(6, hidden, width, device=device, dtype=dtype) * width**-0.5

    def results(kernels):
        routed = kernels.route(logits, bias, 2, 2.0)
        experts = kernels.add_experts(base, x, *routed, gate_up, down, 1.702, 1.0)
        return kernels.norm(x, gain, 1e-6), kernels.swiglu(x, 1.702, 1.0), experts

    for ours, in_torch in zip(results(fused), results(plain), strict=True):
        assert relative_error(ours, in_torch) < tolerance


def test_a_row_of_nan_is_routed_to_real_experts(device):
    chosen, weights = fused.route(torch.full((1, 6), torch.nan, device=device), torch.arange(6.0).to(device), 2, 2.0)
    assert chosen.tolist() == [[5, 4]]
    assert weights.isnan().all()
