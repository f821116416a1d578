"""Rounding straight from the projection, against QK norm and RoPE followed by attention's own rounding."""

import math

import pytest
import torch

from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error
from h3.kernels.attention import torch_attention
from h3.kernels.attention.quantise import quantise
from h3.kernels.block import Rope, torch_ops
from h3.kernels.rounding.channels import measure, settle
from h3.kernels.rounding.row_packets import Projected
from h3.parallel.rounded_rows import attend_alone
from tests.kernels.attention.cases import DEVICE, DIM, HALF, ON_GPU
from tests.kernels.attention.conftest import fp8_rounds_as_on_a_gpu  # noqa: F401
from tests.support.rounding import rounding_of

FAMILIES = ["triton", pytest.param("hopper", marks=pytest.mark.gpu)]
HEADS = 11 if ON_GPU else 2


def projection(rows, heads=HEADS):
    generator = torch.Generator(DEVICE).manual_seed(rows)
    shapes = [(rows, 3, heads, DIM), (3, heads, DIM), (2, DIM), (rows, DIM * 3 // 8)]
    noise, offsets, gains, angles = (torch.randn(shape, generator=generator, device=DEVICE) for shape in shapes)
    return Projected((noise + offsets).to(HALF), (1 + gains / 4).to(HALF), Rope.from_angles(angles, DIM), 1e-5)


def normed(projected):
    qkv = torch.empty_like(projected.qkv, dtype=torch.float32)
    torch_ops.norm_rope(*projected, out=qkv)
    return [part.contiguous() for part in qkv.unbind(1)]


def rounded(projected, family="triton", cells=(0, 0)):
    """The operands, and dense attention over them."""
    seen = []
    output = attend_alone(projected, rounding_of(family, cells=cells, route=seen.append))
    return seen[0], output


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [1, 64, 129, 4161, 9001] if ON_GPU else [1, 129])
def test_attention_is_as_accurate_as_from_bf16_operands(family, rows):
    q, k, v = normed(projected := projection(rows))
    reference = masked_attention(q, k, v)
    usual = relative_error(torch_attention.attend(q, k, v, bits=8).to(HALF), reference)
    assert relative_error(rounded(projected, family)[1], reference) < max(1.2 * usual, 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cells", [(4, 4), (1, 8), (8, 2)])
def test_the_means_are_the_routers(family, cells):
    q, k, _ = normed(projected := projection(64 + 19))
    small, _ = rounded(projected, family, cells)
    for means, x, count in zip((small.q_means, small.k_means), (q, k), cells, strict=True):
        assert relative_error(means, torch_attention.pool(x, count)) < 0.01  # int8's own error is 0.7%


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_their_corrected_mean_are_those_of_attentions_own_rounding(family):
    _, k, v = normed(projected := projection(150))
    small, _ = rounded(projected, family)
    theirs = quantise(k.to(HALF), v.to(HALF), swizzled=family == "hopper")
    assert (small.v.view(torch.uint8) != theirs.v.view(torch.uint8)).float().mean() < 1e-3
    torch.testing.assert_close(small.channels[:, 1:], theirs.channels[:, 1:], atol=2e-4, rtol=0)


def test_the_channels_do_not_depend_on_how_ranks_share_the_blocks():
    qkv, gains, (cos, sin, pairs), eps = projected = projection(200)
    shards = slice(128), slice(128, 192), slice(192, None)
    parts = [measure(Projected(qkv[own], gains, Rope(cos[own], sin[own], pairs), eps)) for own in shards]
    channels = settle(measure(projected), 200)
    assert torch.equal(settle(torch.cat(parts), 200), channels)
    torch.testing.assert_close(channels[:, 0], normed(projected)[1][::8].mean(0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("operand", range(3))
def test_a_value_that_is_not_finite_is_not_hidden(family, value, operand):
    projected = projection(50)
    projected.qkv[45, operand, 1, 7] = value
    _, output = rounded(projected, family)
    assert output[:, 0].isfinite().all()
    assert not output[45, 1].isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_packets_past_2_to_the_31_bytes(family):
    projected = projection(1000, heads=1)
    small, output = rounded(projected._replace(qkv=projected.qkv.repeat(1, 1, 6000, 1)), family)
    assert small.k.stride(0) * 5999 > 2**31
    assert torch.equal(output[:, -1:], rounded(projected, family)[1])
