"""What LoRAs add to a layer's output."""

from typing import NamedTuple

from torch import Tensor


class LoraTerm(NamedTuple):
    """`low @ up.T`. Both are contiguous, and of the output's dtype."""

    low: Tensor  # (rows, rank)
    up: Tensor  # (outputs, rank)
    # The outputs are cut into this many equal parts, such as Q, K and V. Each slice is the columns of `up` outside
    # which its part is zero.
    windows: tuple[slice, ...]

    def ranks(self, tile: int) -> tuple[int, int, int, int]:
        """For a kernel that makes `tile` outputs at a time: where each third of the outputs starts along the rank, and
        how many ranks from there it must add up. A tile must not need two windows."""
        if len(self.windows) != 3 or len(self.up) % (3 * tile):
            return 0, 0, 0, self.up.shape[1]
        first, second, third = (window.start for window in self.windows)
        return first, second, third, max(window.stop - window.start for window in self.windows)
