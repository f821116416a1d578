"""One rank of several, alone on a card: whatever it sends comes straight back as what it receives.

The sizes, launches and streams are the real ones. The values are not: they stay plausible, which keeps the card's power
draw realistic, but the output is no clip's.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import globaltimer

from h3.parallel.world import World

NVLINK = 350e9  # bytes a second each way: what an all-to-all is assumed to get of an H100's 450
SLOW_COPY = "_paced_copy"  # the kernel's name in a trace
_CHANNELS = 24  # SMs that a slowed copy occupies, as NCCL's kernel does
_BLOCK = 8192


@triton.jit(do_not_specialize=["slots", "nanoseconds"])
def _paced_copy(
    target: tl.tensor, source: tl.tensor, slots: tl.int32, nanoseconds: tl.int32, BLOCK: tl.constexpr
) -> None:
    words = slots * 32  # of 8 bytes, in a head of 128 bf16
    deadline = globaltimer() + nanoseconds
    for start in range(tl.program_id(0) * BLOCK, words, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(target + at, tl.load(source + at, mask=at < words), mask=at < words)
    while globaltimer() < deadline:
        pass


class Alone(World):
    """Rank 0, which has the most rows and heads. With `slow`, each transfer lasts as long as it would over NVLink."""

    def __init__(self, size: int, *, slow: bool = False) -> None:
        self.size, self.device = size, torch.device("cuda", torch.cuda.current_device())
        self._copy: Callable[[Tensor, Tensor], object] = self._paced if slow else Tensor.copy_

    def all_to_all(self, received: Tensor, sent: Tensor, receive_counts: list[int], send_counts: list[int]) -> None:
        both = min(len(received), len(sent))
        self._copy(received[:both], sent[:both])
        if both < len(received):  # a few rows, where the ranks' shares are unequal
            received[both:].copy_(sent[: len(received) - both])

    def gather(self, rows: Tensor, counts: list[int]) -> Tensor:
        return rows

    def _paced(self, target: Tensor, source: Tensor) -> None:
        nanoseconds = round(1e9 * source.nbytes * (1 - 1 / self.size) / NVLINK)  # a rank's own part uses no link
        _paced_copy[(_CHANNELS,)](
            target.view(torch.int64), source.view(torch.int64), source.nbytes // 256, nanoseconds, _BLOCK, num_warps=16
        )
