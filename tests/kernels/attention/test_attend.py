import math

import pytest
import torch

from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error
from h3.kernels.attention import torch_attention
from h3.kernels.attention.blocks import count_blocks
from tests.kernels.attention.cases import DEVICE, ON_GPU, family_kernels, gaussian, random_kept

pytestmark = pytest.mark.parametrize(
    ("family", "bits"),
    [
        *((family, bits) for family in ("torch", "triton") for bits in (16, 8)),
        ("ampere", 8),
        *(pytest.param("hopper", bits, marks=pytest.mark.gpu) for bits in (16, 8)),
    ],
)
any_query_block = pytest.mark.parametrize("query_block", [None, 64, 128])
overflows = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from numpy, under Triton's interpreter

LIMIT = {16: 0.004, 8: 0.045}
LENGTHS = [1, 63, 64, 65, 128, 129, 191, 257, 1000, 4161, 9001] if ON_GPU else [1, 64, 193]
ROWS = 4500 if ON_GPU else 200


def attend(family, bits, q, k, v, query_block=None):
    """Our result and the reference's."""
    kept = query_block and random_kept(len(q), q.shape[1], query_block)
    return family_kernels(family, bits).attend(q, k, v, kept, bits=bits), masked_attention(q, k, v, kept)


@any_query_block
def test_matches_the_reference_at_any_length(family, bits, query_block):
    for rows in LENGTHS:
        assert relative_error(*attend(family, bits, *gaussian(rows), query_block)) < LIMIT[bits], rows


def test_offsets_in_keys_and_values_cost_no_accuracy(family, bits):
    q, k, v = gaussian(ROWS)
    out, reference = attend(family, bits, q, k + 8 * k[0], v, 128)
    assert relative_error(out, reference) < LIMIT[bits]
    assert relative_error(*attend(family, bits, q, k, v + 20, 128)) < LIMIT[16]


@overflows
@any_query_block
@pytest.mark.parametrize("gain", [3, 30])
def test_large_norm_gains(family, bits, query_block, gain):
    """Logits of up to 4,000. Q and K lie on INT8's grid, so that only the softmax's range is on trial."""
    q, k, v = gaussian(ROWS)
    q, k = q.sign() * gain, k.sign() * gain
    k[1::2] = -k[::2]
    assert relative_error(*attend(family, bits, q, k, v, query_block)) < LIMIT[bits]


@overflows
@pytest.mark.parametrize("place", [0, ROWS // 2, ROWS - 1])
def test_one_key_far_above_the_rest_takes_all_the_weight(family, bits, place):
    q, k, v = gaussian(ROWS)
    q += 4
    k[place] = 40
    out, _ = attend(family, bits, q, k, v)
    assert relative_error(out, v[place].expand_as(v)) < LIMIT[bits]


@pytest.mark.gpu
@pytest.mark.parametrize("lead", [8, 10, 12])
def test_thousands_of_small_weights_still_count_beside_a_large_one(family, bits, lead):
    """Each query's own key leads the others by about `lead`, so that together they weigh about as much."""
    q, k, v = gaussian(37_742, 1)
    q += k * (lead / math.sqrt(q.shape[2]))
    rows = torch.arange(0, len(q), 97, device=DEVICE)
    out = family_kernels(family, bits).attend(q, k, v, bits=bits)
    assert relative_error(out[rows], masked_attention(q, k, v, rows=rows)) < LIMIT[bits]


@overflows
@pytest.mark.parametrize("climb", [-60, 60])
def test_logits_that_climb_from_block_to_block(family, bits, climb):
    """A block's keys are equal, and so lie on INT8's grid."""
    q, k, v = gaussian(ROWS)
    height = (torch.arange(ROWS, device=DEVICE) // 64 / count_blocks(ROWS))[:, None, None]
    q, k = torch.full_like(q, climb / math.sqrt(q.shape[2])), height.expand_as(k).to(k.dtype).contiguous()
    assert relative_error(*attend(family, bits, q, k, v)) < 1.5 * LIMIT[bits]  # equal weights round alike


def test_logits_that_are_all_far_below_zero(family, bits):
    q, k, v = gaussian(ROWS)
    q[..., 0], k[..., 0] = 4, -1000
    assert relative_error(*attend(family, bits, q, k, v)) < LIMIT[bits]


@pytest.mark.parametrize("query_block", [64, 128])
def test_all_blocks_kept_equals_dense(family, bits, query_block):
    q, k, v = gaussian(ROWS)
    scores = torch.zeros(2, count_blocks(ROWS, query_block), count_blocks(ROWS), device=DEVICE)
    counts = torch.full(scores.shape[:2], scores.shape[2], dtype=torch.int32, device=DEVICE)
    kept = torch_attention.select(scores, counts, query_block=query_block, width=1)
    run = family_kernels(family, bits).attend
    sparse, dense = run(q, k, v, kept, bits=bits), run(q, k, v, bits=bits)
    if query_block == 128:
        assert torch.equal(sparse, dense)
    else:  # other tiles, so another order of sums
        assert relative_error(sparse, dense) < LIMIT[bits]


@overflows
@pytest.mark.parametrize("operand", range(3))
def test_a_nan_is_not_hidden(family, bits, operand):
    operands = gaussian(70)
    operands[operand][45, 1, 7] = math.nan
    out, _ = attend(family, bits, *operands)
    assert out[:, 0].isfinite().all()
    assert out[45, 1].isnan().any()


@pytest.mark.gpu
@any_query_block
def test_more_than_2_to_the_31_elements(family, bits, query_block):
    if family == "torch":
        pytest.skip("torch has its own offsets")
    rows, heads = 2051, 8200
    q, k, v = gaussian(rows, heads)
    assert q.numel() > 2**31
    kept = query_block and random_kept(rows, heads, query_block)
    out = family_kernels(family, bits).attend(q, k, v, kept, bits=bits)
    if kept:
        kept = type(kept)(query_block, kept.counts[-2:], kept.indices[-2:], kept.mask[-2:])
    reference = masked_attention(q[:, -2:], k[:, -2:], v[:, -2:], kept)
    assert relative_error(out[:, -2:], reference) < LIMIT[bits]
    assert relative_error(out[-3:, -2:], reference[-3:]) < 1.5 * LIMIT[bits]


@pytest.mark.gpu
def test_the_longest_clip_loses_nothing_in_the_sums(family, bits):
    if family == "torch":
        pytest.skip("torch sums in fp32")
    q, k, v = gaussian(109_003, 1)
    rows = torch.arange(len(q) - 300, len(q), device=DEVICE)
    out = family_kernels(family, bits).attend(q, k, v, bits=bits)
    assert relative_error(out[rows], masked_attention(q, k, v, rows=rows)) < LIMIT[bits]
