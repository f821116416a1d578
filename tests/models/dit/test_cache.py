import pytest
import torch

from h3.bench.gpu_timing import relative_error
from h3.config.settings import CacheSettings
from h3.models.dit.step_cache import StepCache
from h3.parallel.world import World
from tests.models.dit.runs import prepared

AUDIO, VIDEO = slice(0, 2), slice(2, 200)


def skipped(signature_at, steps=10, **settings):
    cache = StepCache(CacheSettings(**settings), steps, (AUDIO, VIDEO), World())
    for step in range(steps):
        if cache.lookup(step, signature_at(step)) is None:
            cache.store(torch.zeros(1))
    return cache.skipped


def test_the_warm_up_the_cap_and_the_last_step_run_in_full():
    assert skipped(lambda _: torch.ones(200, 4), warmup=0.3, max_skips=2) == [3, 4, 6, 7]
    assert skipped(lambda _: torch.ones(200, 4), warmup=0, max_skips=99) == list(range(1, 9))


@pytest.mark.parametrize("moving", [AUDIO, VIDEO])
def test_either_stream_alone_forbids_a_skip(moving):
    def signature(step):
        rows = torch.ones(200, 4)
        rows[moving] = 1.2**step
        return rows

    assert skipped(signature) == []


def test_small_changes_add_up_from_the_last_full_step():
    assert skipped(lambda step: torch.full((200, 4), 1.05**step), warmup=0, max_skips=99) == [1, 3, 5, 7]


def test_a_skip_reuses_the_other_blocks_and_a_full_step_is_unchanged(device):
    (cached, work), (plain, _) = prepared(device, cache={"threshold": 10.0, "warmup": 0}), prepared(device)
    full = plain.forward(work.video, work.audio, 1)[0]
    assert relative_error(cached.forward(work.video, work.audio, 1)[0], full) < 0.01
    assert relative_error(cached.forward(work.video, work.audio, 1)[0], full) < 0.01
    moved = (run.forward(work.video.flip(0), work.audio, 2)[0] for run in (cached, plain))
    assert relative_error(*moved) > 0.05
    assert cached.cache.skipped == [1, 2]
