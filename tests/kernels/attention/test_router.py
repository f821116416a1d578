import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.attention.cases import DEVICE, ON_GPU, family_kernels, gaussian

pytestmark = pytest.mark.parametrize("family", ["torch", "triton"])


def scores_by_definition(q, k, query_block, query_cells, key_cells):
    def cell_means(x, block, cells):
        return [torch.stack([cell.float().mean(0) for cell in part.split(64 // cells)]) for part in x.split(block)]

    keys = [means.to(k.dtype).float() for means in cell_means(k, 64, key_cells)]
    rows = []
    for means in cell_means(q, query_block, query_cells):
        logits = [torch.einsum("ahd,bhd->hab", means.to(q.dtype).float(), cells) for cells in keys]
        rows.append(torch.stack([(x / math.sqrt(q.shape[2])).logsumexp((1, 2)) for x in logits], 1))
    return torch.stack(rows, 1)


@pytest.mark.parametrize(
    ("rows", "query_block", "query_cells", "key_cells", "gain"),
    [(273, 64, 4, 4, 1), (129, 128, 4, 4, 40), (200, 128, 8, 1, 3), (65, 64, 1, 8, 3), (320, 128, 2, 2, 3)]
    + [(4200, 128, 4, 4, 3)] * ON_GPU,
)
def test_scores_follow_the_definition(family, rows, query_block, query_cells, key_cells, gain):
    q, k, _ = (gain * x for x in gaussian(rows))
    cells = {"query_block": query_block, "query_cells": query_cells, "key_cells": key_cells}
    scores = family_kernels(family).score(q, k, **cells) * math.log(2)
    torch.testing.assert_close(scores, scores_by_definition(q, k, **cells), rtol=2e-3, atol=2e-3)


@settings(max_examples=25)
@given(
    blocks=st.sampled_from([1, 2, 7, 128, 590, 1704]), levels=st.sampled_from([1, 3, 2**20]), seed=st.integers(0, 99)
)
def test_selection_is_an_exact_top_k_with_ties_to_the_earlier_block(family, blocks, levels, seed):
    generator = torch.Generator().manual_seed(seed)
    scores = (torch.randint(levels, (1, 3, blocks), generator=generator) - levels // 2) / 7
    counts = torch.randint(1, blocks + 1, (1, 3), generator=generator, dtype=torch.int32)
    kept = family_kernels(family).select(scores.to(DEVICE), counts.to(DEVICE), query_block=64, width=blocks)
    for row, count, indices, mask in zip(scores[0].tolist(), counts[0], kept.indices[0], kept.mask[0], strict=True):
        best = sorted(sorted(range(blocks), key=lambda block, row=row: -row[block])[:count])
        assert mask.nonzero()[:, 0].tolist() == best
        assert count == blocks or indices[:count].tolist() == best


def test_scores_that_are_not_finite_still_give_valid_blocks(family):
    scores = torch.tensor([[[math.nan, -math.inf, -math.nan, math.inf, 0.0], [-math.nan] * 5]], device=DEVICE)
    counts = torch.tensor([[4, 3]], dtype=torch.int32, device=DEVICE)
    kept = family_kernels(family).select(scores, counts, query_block=64, width=4)
    for count, indices, mask in zip(counts[0], kept.indices[0], kept.mask[0], strict=True):
        assert indices[:count].tolist() == mask.nonzero()[:, 0].tolist()
