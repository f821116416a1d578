"""The blocks' kernels and products, compiled for cards that are not here. One process does all: it starts slowly."""

import pytest
import torch

from h3.kernels.block import Modulation, Residual, Rope, ScaledRows
from h3.kernels.block.operands import FP8
from h3.kernels.product.lora_term import LoraTerm
from tests.support.cross_compile import EVERY_CARD, SHARED_MEMORY, cross_compile

_ONE_OF_A_FAMILY = (80, 89, 100, 120)


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def launch_at_full_width(capability):
    from h3.kernels.block import eight_bit, norm, rope, swiglu, take
    from h3.kernels.lora import fused_product
    from h3.kernels.product import rescale, tiled_product

    # The wide product's tile is slow to compile. It has most to prove on a card with little shared memory.
    outputs = 28672 if capability == 86 else 128
    x, weight = (ScaledRows(zeros(n, 5376, dtype=torch.int8), torch.zeros(n, 1)) for n in (16, outputs))
    lora = LoraTerm(zeros(16, 128), zeros(outputs, 128), (slice(0, 128),))
    tiled_product.multiply(x, weight, torch.bfloat16, lora, gated=True)
    eight_bit.quantise(zeros(16, 5376), torch.int8)
    rescale.apply_scales(zeros(16, outputs), x.scales, weight.scales)
    if capability not in _ONE_OF_A_FAMILY:
        return

    x, slots = zeros(16, 5376), zeros(16, dtype=torch.int32)
    for dtype in (torch.bfloat16, FP8) if capability >= 89 else (torch.bfloat16,):
        norm.add_norm(x, Residual(x, x), x[0], Modulation(x, x), slots, 1e-5, dtype)
        swiglu.swiglu(zeros(16, 28672), dtype)
        take.take(zeros(56, 128), zeros(1, 56, dtype=torch.int32), dtype)
    if capability >= 89:
        eight_bit.quantise(zeros(16, 7168))
    else:
        norm.add_norm(x, Residual(x, x), x[0], Modulation(x, x), slots, 1e-5, torch.int8)
    qkv = zeros(16, 3, 56, 128)
    rope.norm_rope(qkv, zeros(2, 128), Rope.from_angles(torch.zeros(16, 48), 128), 1e-5, qkv)
    fused_product.add_product(zeros(16, 7168), zeros(16, 128), zeros(7168, 128))


def test_the_kernels_compile_for_other_cards():
    cards = cross_compile(launch_at_full_width, EVERY_CARD)
    assert {card: len(kernels) for card, kernels in cards.items()} == {
        **{80: 9, 89: 12, 100: 12, 120: 12},
        **{86: 3, 103: 3, 121: 3},
    }
    for capability, kernels in cards.items():
        assert max(shared for _, shared in kernels) <= SHARED_MEMORY[capability]


def test_hoppers_product_compiles_without_spills_or_serialised_products():
    pytest.importorskip("cuda.bindings", reason="needs a CUDA build of torch")
    from h3.kernels.product.hopper_product import compile_product

    report = compile_product(torch.int8)[1]
    assert " 0 bytes spill stores" in report
    assert "Potential Performance Loss" not in report
