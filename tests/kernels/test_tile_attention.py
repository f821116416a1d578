import pytest
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

from h3.bench.gpu_timing import relative_error
from h3.kernels.tile_attention import tile_attention


@pytest.mark.parametrize("rows", [33, 256, 261, pytest.param(1797, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("keys", ["random", "aligned", "opposed"])
def test_matches_float32_up_to_the_largest_and_smallest_logits(device, rows, keys):
    qkv = torch.randn(2, rows, 3, 2, 64, generator=torch.Generator().manual_seed(rows))
    if keys != "random":
        common = 10 * qkv[0, 0, 0].clone()
        qkv[:, :, 0] += common
        qkv[:, :, 1] += common if keys == "aligned" else -common
    qkv[:, :, :2] = rms_norm(qkv[:, :, :2], (64,))
    q, k, v = qkv.to(device, torch.float16).unbind(2)
    expected = scaled_dot_product_attention(*(x.transpose(1, 2).float().cpu() for x in (q, k, v))).transpose(1, 2)
    assert relative_error(tile_attention(q, k, v).cpu(), expected) < 1e-3
