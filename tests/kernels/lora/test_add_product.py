import pytest
import torch

from h3.kernels import lora
from h3.kernels.lora import fused_product


def operands(device, dtype, rows=150, columns=200, rank=80):
    generator = torch.Generator().manual_seed(0)
    shapes = ((rows, columns), (rows, rank), (columns, rank))
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


@pytest.mark.parametrize("add_product", [lora.add_product, fused_product.add_product])
def test_a_run_of_columns_gains_the_product(device, add_product):
    out, low, up = operands(device, torch.float32)
    expected = out.clone()
    expected[:, 16:150] += low[:, 16:] @ up[16:150, 16:].T
    add_product(out[:, 16:150], low[:, 16:], up[16:150, 16:])
    torch.testing.assert_close(out, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("add_product", [lora.add_product, fused_product.add_product])
def test_a_change_far_below_one_step_survives_on_average(device, add_product):
    out, low, up = operands(device, torch.bfloat16, rows=400, columns=384, rank=16)
    low, up = (low * 32).round() / 32, (up * 32).round() / 2**19  # so that their sums are exact in any order
    if device.type == "cpu":  # Triton's interpreter has no bfloat16 product
        low, up = low.float(), up.float()
    before, change = out.clone(), low.float() @ up.float().T
    nearest = (out + change).bfloat16()
    add_product(out, low, up)

    def kept(after):
        return float(((after - before).float() * change).sum() / change.square().sum())

    assert kept(nearest) < 0.2
    assert kept(out) == pytest.approx(1, abs=0.05)
    part = before[100:171].clone()
    add_product(part, low[100:171], up)
    assert torch.equal(part, out[100:171])


@pytest.mark.parametrize("add_product", [lora.add_product, fused_product.add_product])
def test_no_change_changes_nothing_and_a_nan_stays(device, add_product):
    out, low, up = operands(device, torch.bfloat16, rank=16)
    before, low[:3] = out.clone(), 0
    low[3] = torch.nan
    add_product(out, *((low.float(), up.float()) if device.type == "cpu" else (low, up)))
    assert torch.equal(out[:3], before[:3])
    assert out[3].isnan().all()


@pytest.mark.gpu
def test_rows_past_2_to_the_31_elements(device):
    out = torch.zeros(76_000, 28_672, dtype=torch.bfloat16, device=device)
    fused_product.add_product(out, out.new_ones(76_000, 16), out.new_ones(28_672, 16))
    assert (out.min().item(), out.max().item()) == (16, 16)
