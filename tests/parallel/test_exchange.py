"""The released model's 56 heads over eight real ranks, and over the rank counts that do not divide them."""

import torch
import torch.distributed as dist

from h3.attention import library
from h3.attention.base import AttentionTarget
from h3.config.parallel_settings import ParallelSettings
from h3.kernels.block import Rope, choose_kernels
from h3.parallel import World
from h3.parallel.ranks import Ranks
from h3.parallel.ulysses import Projected, plan_exchange
from tests.parallel.ranks import on_ranks

DIM = 16
# (rows, heads): a prime; fewer rows than ranks; fewer heads than ranks.
SHAPES = [(61, 56), (5, 56), (23, 3)]


def exchanged(world, groups, rows, heads):
    generator, own = torch.Generator().manual_seed(rows), world.own_rows(rows)
    qkv, gains, angles = (torch.randn(s, generator=generator) for s in [(rows, 3, heads, DIM), (2, DIM), (rows, 6)])
    attention, kernels = library.sdpa(AttentionTarget(DIM, torch.float32, (0, 0))), choose_kernels("torch", qkv.device)
    attend = plan_exchange(attention, kernels, world, ParallelSettings(groups=groups), rows=rows, heads=heads)
    return attend(Projected(qkv[own], gains, Rope.from_angles(angles[own], DIM), 1e-5), qkv.dtype, step=0, layer=0)


def distances(everyone):
    found = {}
    for size in (3, 5, 6, 7, 8):
        group = dist.new_group(range(size))
        if everyone.rank < size:
            world = Ranks(everyone.store, group, group, everyone.device)
            for rows, heads in SHAPES:
                sequential, *grouped = (exchanged(world, groups, rows, heads) for groups in (0, 3, 7))
                assert all(torch.equal(result, sequential) for result in grouped)
                whole = world.gather(sequential, world.counts(rows))
                found[size, rows] = float((whole - exchanged(World(), 0, rows, heads)).abs().max())
    return found


def test_any_rank_count_and_length_gives_one_ranks_attention():
    found = on_ranks(8, distances)[0]
    assert len(found) == 5 * len(SHAPES) and max(found.values()) < 1e-6
