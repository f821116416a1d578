"""Each 8-bit product against float64 on the same 8-bit values: interpreted on a CPU, compiled on a GPU."""

import pytest
import torch
from torch.nn.functional import silu

from h3.bench.gpu_timing import relative_error
from h3.kernels.block import ScaledRows, choose_kernels, torch_ops
from h3.kernels.block.operands import Hidden
from h3.kernels.product import choose_product
from h3.kernels.product.lora_term import LoraTerm
from tests.kernels.attention.conftest import fp8_rounds_as_on_a_gpu  # noqa: F401

gpu = pytest.mark.gpu
FUSED = [("int8", "triton"), pytest.param("int8", "auto", marks=gpu), pytest.param("fp8", "auto", marks=gpu)]
UNFUSED = [("int8", "torch"), ("fp8", "torch"), ("fp8-tensor", "torch"), ("fp8-tensor", "triton")]


class Case:
    """Every row and output has a size of its own, so that a scale in the wrong place shows."""

    def __init__(self, device, arithmetic, kernels, rows, outputs, width):
        if device.type == "cuda" and arithmetic != "int8" and torch.cuda.get_device_capability() < (8, 9):
            pytest.skip("this card has no FP8")
        self.product = choose_product(arithmetic, choose_kernels(kernels, device))
        self.device, self.generator = device, torch.Generator(device).manual_seed(0)
        self.dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        x, weight = (self.draw(n, width) * self.draw(n, 1).exp() for n in (rows, outputs))
        self.x, self.weight = (torch_ops.quantise(m, self.product.takes) for m in (x, weight / width**0.5))

    def draw(self, *shape):
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=self.dtype)

    def exact(self, rows=slice(None)):
        x, weight = ScaledRows(*(part[rows] for part in self.x)), self.weight
        return (x.values.double() * x.scales) @ (weight.values.double() * weight.scales).T

    def __call__(self, *fused):
        return self.product.multiply(self.x, self.weight, self.dtype, *fused)

    def check(self, found, expected):
        assert (found.shape, found.dtype) == (expected.shape, self.dtype)
        assert relative_error(found, expected) < (6e-3 if self.device.type == "cuda" else 1e-5)
        for axis in (0, 1):  # no single row or output is wrong, however quiet
            assert ((found - expected).norm(dim=axis) <= 0.05 * expected.norm(dim=axis)).all()


@pytest.mark.parametrize(("arithmetic", "kernels"), FUSED + UNFUSED)
@pytest.mark.parametrize("shape", [(5, 48, 80), (140, 1040, 144), pytest.param((4700, 5376, 1024), marks=gpu)])
def test_a_product_with_ragged_edges(device, arithmetic, kernels, shape):
    case = Case(device, arithmetic, kernels, *shape)
    case.check(case(), case.exact())


@pytest.mark.parametrize(("arithmetic", "kernels"), FUSED)
@pytest.mark.parametrize(
    ("outputs", "windows", "gated"),
    [
        (1536, [(0, 16), (16, 96), (96, 112)], False),
        (1152, [(0, 16), (16, 96), (96, 112)], False),  # some tiles lie in two windows
        (1056, [(0, 112)], True),
        (96, [(16, 32)], True),
    ],
)
def test_a_lora_and_swiglu_are_part_of_a_fused_product(device, arithmetic, kernels, outputs, windows, gated):
    case = Case(device, arithmetic, kernels, 9000 if device.type == "cuda" else 20, outputs, 128)
    if not case.product.fused:
        pytest.skip("only Hopper has a fused FP8 product")
    low, up = case.draw(len(case.x.values), 112), case.draw(outputs, 112) / 8
    for part, (start, stop) in zip(up.chunk(len(windows)), windows, strict=True):
        part[:, :start] = part[:, stop:] = 0
    expected = case.exact() + low.double() @ up.double().T
    if gated:
        expected = expected[:, : outputs // 2] * silu(expected[:, outputs // 2 :])
    case.check(case(LoraTerm(low, up, tuple(slice(*window) for window in windows)), gated), expected)


@pytest.mark.parametrize(("arithmetic", "kernels"), FUSED + UNFUSED[:1])
def test_a_rank_may_have_no_rows(device, arithmetic, kernels):
    assert Case(device, arithmetic, kernels, 0, 1024, 64)().shape == (0, 1024)


@gpu
@pytest.mark.parametrize(("arithmetic", "kernels"), FUSED)
def test_a_rows_bytes_do_not_depend_on_the_other_rows(device, arithmetic, kernels):
    """So that several GPUs round as one does."""
    case = Case(device, arithmetic, kernels, 3000, 2048, 5376)
    whole, case.x = case(), ScaledRows(*(part[1001:1778].clone() for part in case.x))
    assert torch.equal(case(), whole[1001:1778])


@gpu
@pytest.mark.parametrize(("arithmetic", "kernels"), [*FUSED, UNFUSED[-1]])
def test_the_last_rows_past_2_31_outputs(device, arithmetic, kernels):
    case = Case(device, arithmetic, kernels, 76_000, 28_672, 128)
    case.check(case()[-300:], case.exact(slice(-300, None)))


@gpu
@pytest.mark.parametrize("arithmetic", ["int8", "fp8"])
@pytest.mark.parametrize("outputs", [48, 1040])
def test_a_product_adds_itself_to_the_hidden_state(device, arithmetic, outputs):
    case = Case(device, arithmetic, "auto", 9001, outputs, 256)
    if not case.product.adds:
        pytest.skip("only Hopper's product does")
    x, gate, slots = case.draw(9003, outputs), case.draw(5, outputs), case.draw(9001).abs().mul(9).int() % 5
    expected = x.double()
    expected[1:-1] += gate[slots] * case.exact()
    case(None, False, Hidden(x[1:-1], gate, slots))
    case.check(x, expected)


@gpu
@pytest.mark.parametrize("kernels", ["triton", "auto"])
def test_the_video_decoder_gets_float16(device, kernels):
    case = Case(device, "int8", kernels, 700, 2048, 512)
    case.dtype = torch.float16
    case.check(case(), case.exact())
