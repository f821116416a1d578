"""Progress going out of a job, and cancellation coming in."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from h3.errors import Cancelled

Stage = Literal["download", "expand", "encode", "upscale", "load", "prepare", "denoise", "decode"]


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a stage: bytes in download and load, steps in denoise, frames in decode."""

    stage: Stage
    """Such as "download", "load", "denoise" or "decode"."""
    done: int
    """The units that are finished. Each stage first reports 0."""
    total: int
    """All of the stage's units."""
    elapsed: float
    """Seconds since the stage began."""
    window: tuple[int, int] | None = None
    """In a film: which window this is, from 1, and how many there are."""

    @property
    def seconds_left(self) -> float | None:
        """Time left in this stage at its pace so far; None before the first unit is done."""
        return self.elapsed * (self.total - self.done) / self.done if self.done else None


class Flag(Protocol):
    """What a cancel token must offer. `threading.Event` does."""

    def is_set(self) -> bool: ...


Advance = Callable[[int], None]


@dataclass
class Monitor:
    """Reports one job's progress, times its stages, and checks for a cancel at every report."""

    on_progress: Callable[[Progress], None] | None = None
    cancel: Flag | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    _window: tuple[int, int] | None = field(default=None, init=False)

    @contextmanager
    def window(self, number: int, count: int) -> Iterator[None]:
        self._window = number, count
        yield
        self._window = None

    @contextmanager
    def stage(self, stage: Stage, total: int) -> Iterator[Advance]:
        """Yield a function to call with each further number of units done."""
        start, done = time.perf_counter(), 0

        def advance(units: int) -> None:
            nonlocal done
            done += units
            if self.on_progress:
                self.on_progress(Progress(stage, done, total, time.perf_counter() - start, self._window))
            if self.cancel and self.cancel.is_set():
                raise Cancelled(f"Cancelled during the {stage} stage.")

        advance(0)
        yield advance
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start
