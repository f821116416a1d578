"""The ranks that share a job."""

from torch import Tensor


class World:
    """A world of one."""

    rank = 0
    size = 1

    def shard(self, rows: int) -> slice:
        """This rank's run of the sequence."""
        return slice(0, rows)

    def gather(self, rows: Tensor, counts: list[int]) -> Tensor:
        """Every rank's rows, joined in rank order. Rank r has `counts[r]`."""
        return rows

    def shards(self, rows: int) -> list[slice]:
        """Every rank's run of the sequence."""
        return [slice(0, rows)]

    def sum(self, values: Tensor) -> Tensor:
        """The sum over ranks, with the same bytes on each."""
        return values
