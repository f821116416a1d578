"""One task on a group of ranks: send it, follow it, and decide when the group has hung."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from h3.errors import Cancelled, H3Error
from h3.events import Progress
from h3.serve.rank_messages import Answer, Broken, CancelTask, Meeting, News, PreviewNews, ProgressNews, Refused, Task
from h3.serve.worker_group import RanksLost, WorkerGroup

_SLOW_STEP = 10  # a step may take this many times the slowest before it ...
_LEAST_PATIENCE = 120  # ... or this many seconds, which leaves room for a kernel to compile
_ECHO_SECONDS = 0.5  # a dead rank makes the others fail, and its own end may be heard a moment later


@dataclass
class Patience:
    """How long the ranks may go without progress. Once steps have been timed, they are the measure."""

    stall: float

    def __post_init__(self) -> None:
        self._heard, self._slowest, self._limit, self._stage = monotonic(), 0.0, self.stall, "start"

    def hear(self, progress: Progress) -> None:
        now, self._stage = monotonic(), progress.stage
        self._limit = self.stall
        if self._stage == "denoise" and progress.done:
            self._slowest = max(self._slowest, now - self._heard)
            self._limit = max(min(self.stall, _LEAST_PATIENCE), _SLOW_STEP * self._slowest)
        self._heard = now

    def check(self) -> None:
        if monotonic() - self._heard > self._limit:
            raise RanksLost(f"The workers hung: no progress in the {self._stage} stage for {self._limit:.0f} s.")


def perform(
    ranks: WorkerGroup, task: Task, *, stall: float, wanted: Callable[[], bool], on_news: Callable[[News], None]
) -> list[Any]:
    """Each rank's Answer, in rank order. Raises RanksLost, or an H3Error after which the group can go on."""
    ranks.send(task)
    patience, cancelled = Patience(stall), False
    results: dict[int, Answer] = {}
    while len(results) < ranks.size:
        if not wanted() and not cancelled:
            ranks.send(CancelTask())
            cancelled = True
        if (received := ranks.receive()) is None:
            patience.check()
            continue
        rank, message = received
        match message:
            case Broken():
                deadline, explained = monotonic() + _ECHO_SECONDS, {rank}
                while monotonic() < deadline:
                    if (echo := ranks.receive(explained)) and isinstance(echo[1], Broken):
                        explained.add(echo[0])
                raise RanksLost(message.error)
            case Answer():
                results[rank] = message
            case Meeting():
                ranks.send(message)
            case ProgressNews():
                patience.hear(message.progress)
                on_news(message)
            case PreviewNews():
                on_news(message)
    for result in results.values():
        if isinstance(result, Refused):
            raise (Cancelled if result.cancelled else H3Error)(result.error)
    return [results[rank] for rank in range(ranks.size)]
