"""Each Triton kernel against its torch version: interpreted on a CPU, compiled on a GPU."""

from functools import reduce

import pytest
import torch

from h3.errors import InputError
from h3.kernels.block import Modulation, Residual, Rope, ScaledRows, choose_kernels, torch_ops
from h3.kernels.block.operands import FP8

SLOTS = 3


@pytest.fixture(scope="module")
def kernels(device):
    return choose_kernels("triton", device)


@pytest.fixture
def draw(device):
    generator = torch.Generator(device).manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, generator=generator, device=device, dtype=dtype)


@pytest.fixture(params=["float32", "float16", "bfloat16", "float8_e4m3fn", "int8"])
def gives(request, device):
    if device.type == "cpu" and request.param in ("bfloat16", "float8_e4m3fn"):
        pytest.skip("Triton's interpreter does not round to this type as a GPU does")
    return getattr(torch, request.param)


def takes(gives):
    if gives == torch.int8 and not torch.cuda.is_available():
        return torch.float32
    return torch.bfloat16 if gives.itemsize == 1 else gives


def assert_same_rows(ours, in_torch):
    """Rounding may tip a value into the next code, so each is allowed one step of its type."""
    if isinstance(in_torch, ScaledRows):
        torch.testing.assert_close(ours.scales, in_torch.scales, rtol=1e-2, atol=0)
        rtol, atol = (0.14, 1.0) if in_torch.values.dtype == FP8 else (0.01, 1.01)
        ours, in_torch = (x.values.float() * x.scales / in_torch.scales for x in (ours, in_torch))
        assert (ours - in_torch).norm() < 0.01 * in_torch.norm()
        torch.testing.assert_close(ours, in_torch, rtol=rtol, atol=atol)
    else:
        step = max(torch.finfo(in_torch.dtype).eps, 1e-5)
        torch.testing.assert_close(ours, in_torch, rtol=step, atol=4 * step)


def norm_operands(draw, rows, width, dtype):
    slots = (draw(rows).abs() * 7).int() % SLOTS
    residual = Residual(draw(rows, width, dtype=dtype), draw(SLOTS, width, dtype=dtype))
    return residual, draw(width, dtype=dtype), Modulation(*draw(2, SLOTS, width, dtype=dtype)), slots


@pytest.mark.parametrize("width", [40, 5376])
@pytest.mark.parametrize("plain", [False, True])
def test_add_norm(kernels, draw, gives, width, plain):
    x = draw(5, width, dtype=takes(gives))
    residual, gain, modulation, slots = norm_operands(draw, 5, width, x.dtype)
    operands = (None, gain, None, None) if plain else (residual, gain, modulation, slots)
    ours, in_torch = x.clone(), x.clone()
    assert_same_rows(kernels.add_norm(ours, *operands, 0.1, gives), torch_ops.add_norm(in_torch, *operands, 0.1, gives))
    assert_same_rows(ours, in_torch)
    assert plain == torch.equal(ours, x)


@pytest.mark.parametrize("width", [52, 14336])
def test_swiglu(kernels, draw, gives, width):
    x = 3 * draw(3, 2 * width, dtype=takes(gives))
    assert_same_rows(kernels.swiglu(x, gives), torch_ops.swiglu(x, gives))


@pytest.mark.parametrize(("heads", "dim", "pairs"), [(3, 24, 9), (11, 128, 48), (4, 64, 24)])
@pytest.mark.parametrize("parts", [2, 3])
def test_norm_rope_writes_through_any_strides(kernels, draw, device, heads, dim, pairs, parts):
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    qkv, gains = draw(6, 3, heads + 2, dim, dtype=dtype)[:, :, 1:-1], draw(2, dim, dtype=dtype) if parts == 3 else None
    rope = Rope.from_angles(5 * draw(6 if parts == 3 else 3, pairs), dim)
    ours, in_torch = (qkv.new_full((parts, 6, heads, dim), torch.nan).transpose(0, 1) for _ in range(2))
    kernels.norm_rope(qkv, gains, rope, 0.1, ours)
    torch_ops.norm_rope(qkv, gains, rope, 0.1, in_torch)
    assert_same_rows(ours, in_torch)


@pytest.mark.gpu
def test_a_heads_bytes_do_not_depend_on_its_place_in_the_launch(kernels, draw):
    qkv, gains = draw(4000, 3, 1, 128, dtype=torch.bfloat16), draw(2, 128, dtype=torch.bfloat16)
    out = qkv.new_empty(4000, 3, 11, 128)
    kernels.norm_rope(qkv.repeat(1, 1, 11, 1), gains, Rope.from_angles(5 * draw(4000, 48), 128), 1e-5, out)
    assert (out == out[:, :, :1]).all()


@pytest.mark.parametrize("rows", [0, 5])
def test_norm_rope_scatters_heads_to_their_places(kernels, draw, rows):
    qkv, gains, rope = draw(rows, 3, 7, 128), draw(2, 128), Rope.from_angles(draw(rows, 48), 128)
    places = draw(rows * 7).argsort().view(rows, 7).int()
    torch_ops.norm_rope(qkv, gains, rope, 0.1, in_order := torch.empty_like(qkv))
    for implementation in (kernels, torch_ops):
        out = qkv.new_full((3, rows * 7, 128), torch.nan).transpose(0, 1)
        implementation.norm_rope(qkv, gains, rope, 0.1, out, places)
        assert_same_rows(out[places].transpose(1, 2), in_order)


@pytest.mark.parametrize("choice", ["torch", pytest.param("triton", marks=pytest.mark.gpu)])
def test_fp8_survives_a_residual_stream_past_a_million(draw, device, choice):
    kernels = choose_kernels(choice, device)
    x = draw(8, 256, dtype=torch.bfloat16)
    x[:3, 7], x[5] = 3e6, 0
    rows = kernels.quantise(x)
    assert ((rows.values.float() * rows.scales - x).norm(dim=1) <= 0.04 * x.float().norm(dim=1)).all()

    operands = norm_operands(draw, 8, 256, torch.bfloat16)
    exact = torch_ops.add_norm(x.clone(), *operands, 1e-5, torch.float32)
    rows = kernels.add_norm(x, *operands, 1e-5, FP8)
    assert ((rows.values.float() * rows.scales - exact).norm(dim=1) < 0.04 * exact.norm(dim=1)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["add_norm", "swiglu", "swiglu to fp8", "quantise", "norm_rope"])
def test_the_last_rows_past_2_31_elements(kernels, draw, kernel):
    def large(*shape):
        return draw(2**31 // torch.Size(shape).numel() + 99, *shape, dtype=torch.bfloat16)

    def last(result):
        return ScaledRows(*(part[-64:] for part in result)) if isinstance(result, ScaledRows) else result[-64:]

    if kernel == "add_norm":
        x, gain = large(5376), draw(5376)
        run = lambda k, x: k.add_norm(x, Residual(x.clone(), gain[None]), gain, None, None, 1e-5, x.dtype)  # noqa: E731
    elif kernel == "norm_rope":
        x, rope = large(3, 56, 128), Rope.from_angles(draw(1, 48), 128)

        def run(k, x):
            k.norm_rope(x, None, rope, 1e-5, out := x.new_empty(3, len(x), 56, 128).transpose(0, 1))
            return out
    elif kernel == "quantise":
        x, run = large(7168), lambda k, x: k.quantise(x)
    else:
        x, run = large(28672), lambda k, x: k.swiglu(x, FP8 if "fp8" in kernel else x.dtype)
    expected = run(torch_ops, x[-64:].clone())
    assert_same_rows(last(run(kernels, x)), expected)


@pytest.mark.parametrize(("rows", "heads", "dim"), [(0, 56, 128), (13, 56, 128), (70, 7, 24)])
def test_take_gives_the_bytes_of_indexing_and_then_quantising(kernels, draw, device, gives, rows, heads, dim):
    """So that several GPUs round as one does."""
    source = draw(rows * heads, dim, dtype=takes(gives))
    places = draw(rows * heads).argsort().int().view(rows, heads)
    taken, expected = kernels.take(source, places, gives), source[places].flatten(1)
    if gives.itemsize == 1:
        expected = kernels.quantise(expected, gives)
        assert torch.equal(taken.scales, expected.scales)
        taken, expected = taken.values.float(), expected.values.float()
    assert torch.equal(taken, expected)


@pytest.mark.parametrize("choice", ["torch", "triton"])
@pytest.mark.parametrize("width", [18, 96, 320, 768])
def test_int8_rows_are_rotated_as_convrot_files_are(draw, device, choice, width):
    x = draw(6, width, dtype=takes(torch.int8))
    x[0, 7], x[1], x[2, 5] = 3e6, 0, torch.nan
    four = torch.tensor([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]], device=device) / 2
    rotation = reduce(torch.kron, [four] * {18: 0, 96: 2, 320: 3, 768: 4}[width], four.new_ones(1, 1))
    values, scales = choose_kernels(choice, device).quantise(x, torch.int8)
    restored, finite = ((values * scales).view(-1, len(rotation)) @ rotation).view(x.shape), [0, 1, 3, 4, 5]
    assert ((restored - x).norm(dim=1) <= 0.01 * x.float().norm(dim=1))[finite].all()
    assert values.abs().amax(1)[[0, 3, 4, 5]].tolist() == [127] * 4
    assert scales[2].isnan()


def test_triton_by_name_needs_a_gpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="needs a CUDA GPU"):
        choose_kernels("triton", torch.device("cpu"))
    assert choose_kernels("auto", torch.device("cpu")).name == "torch"
