import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from h3.bench.ulysses_trace import covered
from h3.parallel.groups import head_groups, lay_out
from h3.parallel.world import split

STD = 37_742
degrees, choices = st.integers(1, 8), st.one_of(st.just("auto"), st.integers(0, 60))


@given(st.integers(1, 56), degrees, st.sampled_from([300, STD, 109_000]), choices)
def test_every_head_is_dealt_once_and_ranks_differ_by_one_at_most(heads, ranks, rows, groups):
    counts = torch.tensor(head_groups(heads, ranks, rows, groups))
    owned = counts.sum(0)
    assert owned.sum() == heads and owned.max() - owned.min() <= 1
    assert counts.min() >= 0 and counts.sum(1).min() > 0
    if groups != "auto":
        assert len(counts) == max(1, min(groups, owned.max()))


@pytest.mark.parametrize("ranks", range(2, 9))
def test_auto_pipelines_std_at_every_degree_and_leaves_short_sequences_whole(ranks):
    assert len(head_groups(56, ranks, STD, "auto")) > 1
    assert len(head_groups(56, ranks, 2000, "auto")) == 1


@given(st.integers(1, 20), degrees, st.integers(1, 40), st.integers(0, 8))
def test_slots_are_a_permutation_and_senders_and_receivers_agree(heads, ranks, rows, groups):
    counts, held = head_groups(heads, ranks, rows, groups), [s.stop - s.start for s in split(rows, ranks)]
    plans = [lay_out(counts, held, rank) for rank in range(ranks)]
    for rank, (own, places) in enumerate(plans):
        assert places.shape == (held[rank], heads)
        assert sorted(places.flatten().tolist()) == list(range(held[rank] * heads))
        for number, group in enumerate(own):
            assert group.incoming == [theirs[number].outgoing[rank] for theirs, _ in plans]


def test_overlapping_spans_of_a_trace_count_once():
    assert covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5
