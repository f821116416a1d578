"""The ranks that share a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from h3.kernels.attention.blocks import KEY_BLOCK, count_blocks
from h3.parallel.cuda_streams import Streams
from h3.parallel.local_store import LocalStore

T = TypeVar("T")


def split(count: int, parts: int) -> list[slice]:
    """Consecutive runs whose lengths differ by at most one, the longer first."""
    each, extra = divmod(count, parts)
    return [slice(*ends) for ends in pairwise(part * each + min(part, extra) for part in range(parts + 1))]


class World:
    """The ranks that work on one job. Every rank must make the same calls in the same order.

    This class is the case of a single rank, where most calls do nothing. `Ranks` overrides it for several.
    """

    rank = 0
    size = 1
    replica = 0  # this world's number, among those that were started together
    replicas = 1
    on_host = 1  # ranks on this host, of every replica
    device: torch.device | None = None  # None leaves the choice to the pipeline
    device_named = True  # False if it was chosen for want of a name

    @property
    def everyone(self) -> "World":
        """The ranks of all replicas, for decisions. It has no collectives for GPU tensors."""
        return self

    @cached_property
    def store(self) -> dist.Store:
        """Keys and counters that all replicas see."""
        return LocalStore()

    @cached_property
    def streams(self) -> Streams:
        """Kept between jobs, because the CUDA allocator caches memory for each stream apart."""
        return Streams(self.device)

    def shards(self, count: int) -> list[slice]:
        """For each rank, its consecutive part of `count` things."""
        return split(count, self.size)

    def shard(self, count: int) -> slice:
        """This rank's part of `count` things."""
        return self.shards(count)[self.rank]

    def counts(self, count: int) -> list[int]:
        """For each rank, the length of its part."""
        return [shard.stop - shard.start for shard in self.shards(count)]

    def row_shards(self, rows: int) -> list[slice]:
        """For each rank, its part of the DiT's sequence: whole blocks of attention, if there are enough to go round."""
        if (blocks := count_blocks(rows)) < self.size:
            return self.shards(rows)
        return [slice(part.start * KEY_BLOCK, min(part.stop * KEY_BLOCK, rows)) for part in self.shards(blocks)]

    def own_rows(self, rows: int) -> slice:
        return self.row_shards(rows)[self.rank]

    @contextmanager
    def job(self) -> Iterator[None]:
        """A block that fails on all ranks or on none.

        If one rank raises an H3Error in it, the others raise that error at their next `agree`, or at the block's end.
        """
        yield

    def agree(self) -> None:
        """Wait for all ranks, and raise if one of them has left the job with an H3Error."""

    def share(self, value: T | None, source: int = 0) -> T:
        """`agree`, then the value that rank `source` gave."""
        return value  # type: ignore[return-value]

    @contextmanager
    def collectives(self) -> Iterator[None]:
        """`agree`, then a block in which `all_to_all`, `gather` and `sum` may be called.

        With several ranks, an exception in it becomes a RankError, since the others may be left waiting for this one.
        """
        yield

    @contextmanager
    def first_rank_first(self) -> Iterator[None]:
        """Rank 0 runs the block before the others do, so that only one process downloads and a cancel can stop it."""
        if self.rank:
            self.agree()
        yield
        if self.rank == 0:
            self.agree()

    def all_to_all(self, received: Tensor, sent: Tensor, receive_counts: list[int], send_counts: list[int]) -> None:
        """Send the next `send_counts[r]` rows of `sent` to each rank r, and receive `receive_counts[r]` from it.

        On a GPU this is queued on the current stream.
        """
        received.copy_(sent)

    def gather(self, rows: Tensor, counts: list[int]) -> Tensor:
        """Every rank's rows, joined in rank order. Rank r has `counts[r]`."""
        return rows

    def sum(self, values: Tensor) -> Tensor:
        """The sum over ranks, with the same bytes on each."""
        return self.gather(values[None], [1] * self.size).sum(0)
