"""Cut the attention heads into groups that are sent between ranks together, and lay out the send buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.cuda import Event

from h3.parallel.world import split

# The relative sizes of the groups. A transfer costs no time while another group attends, but no group attends while the
# first is sent out or the last is sent back, so those two are small. The rest are one group, because each group costs
# launches and leaves part of the GPU idle as it ends.
_TAPER = (1, 5, 1)
# To be worth cutting, a rank's smallest group needs this many tiles of 128 query rows: about one a multiprocessor.
_FEWEST_TILES = 128


def head_groups(heads: int, ranks: int, rows: int, groups: int | Literal["auto"]) -> list[list[int]]:
    """For each group, how many heads each rank attends to. A rank may have none."""
    owned = [part.stop - part.start for part in split(heads, ranks)]
    if groups != "auto":
        weights = [1] * max(1, min(groups, owned[0]))
    else:
        weights = list(_TAPER) if owned[0] * rows >= sum(_TAPER) * 128 * _FEWEST_TILES else [1]
    return [list(counts) for counts in zip(*(_cut(count, weights) for count in owned), strict=True) if any(counts)]


def _cut(count: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers that add up to `count`, as nearly as possible in the ratio of `weights`."""
    ends = (round(count * end / sum(weights)) for end in accumulate(weights, initial=0))
    return [stop - start for start, stop in pairwise(ends)]


@dataclass(frozen=True)
class Group:
    """Heads that are sent out together and come back together. Sizes are in slots: one head of one row."""

    every: slice  # the group's heads
    own: slice  # those that this rank attends to
    rows: int  # of all ranks
    slots: slice  # of the send buffer, and of the buffer that the output returns to
    outgoing: list[int]  # to each rank: this rank's rows of that rank's heads
    incoming: list[int]  # from each rank: that rank's rows of this rank's heads

    @property
    def heads(self) -> int:
        return self.own.stop - self.own.start


class Attended(NamedTuple):
    """A group whose attention has been queued."""

    output: Tensor  # (all rows, this rank's heads of the group, dim)
    done: Event | None
    in_use: object  # tensors that other streams use, and which therefore must not be freed yet


def packed_together(groups: list[Group]) -> list[slice]:
    """Runs of heads: the first group is packed by itself, so that it can be sent while the rest are packed."""
    return [groups[0].every, slice(groups[0].every.stop, None)]


def lay_out(counts: list[list[int]], rows: list[int], rank: int) -> tuple[list[Group], Tensor]:
    """The groups, and an int32 (this rank's rows, heads) with each head's slot in the send buffer.

    `counts` is from `head_groups`, and `rows` has each rank's number of rows. Heads are assigned in order, group by
    group and within a group rank by rank. The heads for one rank are a contiguous (rows, heads) block of slots, so the
    blocks that a rank receives join into (all rows, its heads) with no copy. For 8-bit packets, a row
    here is a block of 64.
    """
    own, groups, blocks, end, first = rows[rank], [], [], 0, 0
    for heads in counts:
        start, firsts = end, list(accumulate(heads, initial=first))
        for count in heads:
            blocks.append(torch.arange(end, end + own * count, dtype=torch.int32).view(own, count))
            end += own * count
        sizes = [own * n for n in heads], [n * heads[rank] for n in rows]
        every, ours, first = slice(first, firsts[-1]), slice(*firsts[rank : rank + 2]), firsts[-1]
        groups.append(Group(every, ours, sum(rows), slice(start, end), *sizes))
    return groups, torch.cat(blocks, dim=1)
