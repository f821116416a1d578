"""One task on a group of ranks: send it, follow it, and decide when the group has hung."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from h3.errors import Cancelled, H3Error
from h3.serve.worker_group import Message, RanksLost, WorkerGroup

_SLOW_STEP = 10  # a step may take this many times the slowest before it ...
_LEAST_PATIENCE = 120  # ... or this many seconds, which leaves room for a kernel to compile
_ECHO_SECONDS = 0.5  # a dead rank makes the others fail, and its own end may be heard a moment later


@dataclass
class Patience:
    """How long the ranks may go without progress. Once steps have been timed, they are the measure."""

    stall: float

    def __post_init__(self) -> None:
        self._heard, self._slowest, self._limit, self._stage = monotonic(), 0.0, self.stall, "start"

    def hear(self, progress: Message) -> None:
        now, self._stage = monotonic(), progress["stage"]
        self._limit = self.stall
        if self._stage == "denoise" and progress["done"]:
            self._slowest = max(self._slowest, now - self._heard)
            self._limit = max(min(self.stall, _LEAST_PATIENCE), _SLOW_STEP * self._slowest)
        self._heard = now

    def check(self) -> None:
        if monotonic() - self._heard > self._limit:
            raise RanksLost(f"The workers hung: no progress in the {self._stage} stage for {self._limit:.0f} s.")


def perform(
    ranks: WorkerGroup, task: Message, *, stall: float, wanted: Callable[[], bool], on_news: Callable[[Message], None]
) -> list[Message]:
    """Each rank's result, in rank order. Raises RanksLost, or an H3Error after which the group can go on."""
    ranks.send(task)
    patience, cancelled = Patience(stall), False
    results: dict[int, Message] = {}
    while len(results) < ranks.size:
        if not wanted() and not cancelled:
            ranks.send({"do": "cancel"})
            cancelled = True
        if (received := ranks.receive()) is None:
            patience.check()
            continue
        rank, message = received
        match message["say"]:
            case "broken":
                deadline = monotonic() + _ECHO_SECONDS
                while monotonic() < deadline:
                    ranks.receive()
                raise RanksLost(message["error"])
            case "done" | "refused":
                results[rank] = message
            case "progress":
                patience.hear(message)
                on_news(message)
            case _:
                on_news(message)
    for result in results.values():
        if result["say"] == "refused":
            raise (Cancelled if result["cancelled"] else H3Error)(result["error"])
    return [results[rank] for rank in range(ranks.size)]
