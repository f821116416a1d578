"""The one interface behind which every attention back end stands."""

from typing import Protocol

from torch import Tensor


class Attention(Protocol):
    """Self-attention planned for one job's Layout."""

    @property
    def name(self) -> str:
        """What was chosen, for the log and the MP4."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        """Contiguous (rows, heads, dim) in and out, Q and K after norm and RoPE.

        Runs on the current stream without a host sync. A head's result does not depend on the heads beside it, so
        any group of heads may be passed, also from several streams at once.
        """
