"""Which heads travel together, and where each (row, head) lies in a rank's send buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

import torch
from torch import Tensor

from h3.parallel.world import split

# Only the first group's way out and the last one's way back have no attention to hide under, so those are small.
# Every group costs launches and a ragged last wave, so the rest go as one.
_TAPER = (1, 5, 1)
_FEWEST_TILES = 128  # query tiles of 128 rows in a rank's smallest group: about one for each SM


def head_groups(heads: int, ranks: int, rows: int, groups: int | Literal["auto"]) -> list[list[int]]:
    """For each group, how many heads each rank attends to. A rank may have none."""
    owned = [part.stop - part.start for part in split(heads, ranks)]
    if groups != "auto":
        weights = [1] * max(1, min(groups, owned[0]))
    else:
        weights = list(_TAPER) if owned[0] * rows >= sum(_TAPER) * 128 * _FEWEST_TILES else [1]
    return [list(counts) for counts in zip(*(_cut(count, weights) for count in owned), strict=True) if any(counts)]


def _cut(count: int, weights: Sequence[int]) -> list[int]:
    ends = (round(count * end / sum(weights)) for end in accumulate(weights, initial=0))
    return [stop - start for start, stop in pairwise(ends)]


@dataclass(frozen=True)
class Group:
    """One transfer each way. The unit is a slot: one head of one row."""

    heads: int  # that this rank attends to
    slots: slice  # of the send buffer, and of the buffer that the output returns to
    outgoing: list[int]  # to each rank: this rank's rows of that rank's heads
    incoming: list[int]  # from each rank: that rank's rows of this rank's heads


def lay_out(counts: list[list[int]], rows: list[int], rank: int) -> tuple[list[Group], Tensor]:
    """The groups, and the slot of each of this rank's (rows, heads) as int32.

    Heads are dealt in their own order, group by group and then rank by rank. Each such run of heads is a
    (rows, heads) block of slots, so what a rank receives is already (all rows, its heads) with no copy.
    """
    own, groups, blocks, end = rows[rank], [], [], 0
    for heads in counts:
        start = end
        for count in heads:
            blocks.append(torch.arange(end, end + own * count, dtype=torch.int32).view(own, count))
            end += own * count
        groups.append(Group(heads[rank], slice(start, end), [own * n for n in heads], [n * heads[rank] for n in rows]))
    return groups, torch.cat(blocks, dim=1)
