"""8-bit rows between real ranks, with the Triton kernels in their interpreter. test_gpu.py has the same over NCCL."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from h3.attention.own import Kernels
from h3.attention.sparse import Sparse
from h3.config.attention_settings import SparseSettings
from h3.config.parallel_settings import ParallelSettings
from h3.kernels.attention import router
from h3.kernels.block import Rope, choose_kernels
from h3.parallel import World
from h3.parallel.ulysses import Projected, plan_exchange
from tests.parallel.ranks import on_ranks
from tests.support.rounding import rounding_of

ROWS, HEADS, DIM = 150, 3, 32


class KeepingTwo(SparseSettings):
    def budget(self, key_blocks):
        return 2


def exchanged(world):
    """The first query block is dense. The kernels have no way in but the rounded one."""
    generator, own = torch.Generator().manual_seed(0), world.own_rows(ROWS)
    qkv, gains, angles = (torch.randn(s, generator=generator) for s in [(ROWS, 3, HEADS, DIM), (2, DIM), (ROWS, 8)])
    kernels = Kernels("triton", 8, None, None, router.select, rounding_of("triton"), router.score_means)
    attention = Sparse(kernels.dense(), 1, KeepingTwo(), kernels, torch.tensor([False, True, True]), None)
    block_kernels = choose_kernels("triton", qkv.device)
    attend = plan_exchange(
        attention, block_kernels, world, ParallelSettings(groups=2), rows=ROWS, heads=HEADS, round_first=True
    )
    projected = Projected(qkv[own].half(), gains.half(), Rope.from_angles(angles[own], DIM), 1e-5)
    return attend(projected, torch.float16, step=1, layer=0).numpy()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")
def test_ranks_that_send_8_bits_get_the_bytes_of_one():
    (first, second), whole = on_ranks(2, exchanged), exchanged(World())
    assert whole.any() and (first == whole[:128]).all() and (second == whole[128:]).all()


@given(st.integers(1, 3000), st.integers(1, 8))
def test_every_row_is_held_once_and_in_whole_blocks_if_each_rank_can_have_one(rows, ranks):
    world = World()
    world.size = ranks
    held = [range(rows)[shard] for shard in world.row_shards(rows)]
    assert [row for some in held for row in some] == list(range(rows))
    if rows > 64 * (ranks - 1):
        assert all(some and some.start % 64 == 0 for some in held)
        assert len(held[0]) < rows / ranks + 64
