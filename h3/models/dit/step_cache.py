"""The step cache: skip all but the first block on steps where little has changed.

If the first block adds nearly what it added at the last full step, what the other blocks added then is reused.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from h3.config.settings import CacheSettings
from h3.parallel.world import World


class StepCache:
    def __init__(self, settings: CacheSettings, steps: int, streams: Sequence[slice | Tensor], world: World) -> None:
        """`streams` are the rows of sound, and of picture, that this rank is making."""
        self._settings, self._streams, self._world = settings, streams, world
        # The last step sets the fine detail, and nothing after it could mend an error.
        self._skippable = range(max(1, math.ceil(settings.warmup * steps)), steps - 1)
        self._signature: Tensor | None = None  # what the first block added, at the last full step
        self._rest: Tensor | None = None  # what the other blocks added then
        self._in_a_row = 0
        self.skipped: list[int] = []

    def lookup(self, step: int, signature: Tensor) -> Tensor | None:
        """What to add in place of running the other blocks, or None if they must run.

        `signature` is what the first block added at this step, (rows, hidden). Deciding waits for the GPU.
        """
        if step in self._skippable and self._in_a_row < self._settings.max_skips and self._unchanged(signature):
            self._in_a_row += 1
            self.skipped.append(step)
            return self._rest
        self._signature, self._rest, self._in_a_row = signature, None, 0
        return None

    def store(self, rest: Tensor) -> None:
        self._rest = rest

    def _unchanged(self, signature: Tensor) -> bool:
        """Whether sound and picture have each changed little. Sound is 1% of the rows, so one average would hide it."""
        if self._signature is None:
            return False
        sums = [
            torch.linalg.vector_norm(part, ord=1, dtype=torch.float32)
            for rows in self._streams
            for part in (signature[rows] - self._signature[rows], self._signature[rows])
        ]
        change, size = self._world.sum(torch.stack(sums)).view(2, 2).T
        return bool((change <= self._settings.threshold * size).all())
