"""Starts, watches and stops the processes of ranks on this host. The server uses it too, so it imports no torch."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

_RELEASE_SECONDS = 30  # for a killed process to give its GPU memory back


class RankProcesses:
    def __init__(self) -> None:
        self._processes: dict[int, BaseProcess] = {}

    def start(self, rank: int, work: Callable[..., object], *arguments: Any) -> None:
        """`work` and its arguments must pickle: it runs in a new interpreter, because CUDA does not survive a fork."""
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=_run, args=(work, arguments), name=f"h3-rank-{rank}", daemon=True)
        process.start()
        self._processes[rank] = process

    def deaths(self) -> Iterator[tuple[int, str]]:
        """Each rank that ends badly, as it does so, and how. This ends when all have ended."""
        running: dict[object, int] = {process.sentinel: rank for rank, process in self._processes.items()}
        while running:
            for sentinel in wait([self._processes[rank].sentinel for rank in running.values()]):
                if how := self.ending(rank := running.pop(sentinel)):
                    yield rank, how

    def ending(self, rank: int) -> str | None:
        """How a rank that is known to be ending did so, such as "was killed by SIGKILL". None if it ended well."""
        process = self._processes[rank]
        process.join(_RELEASE_SECONDS)
        if not (status := process.exitcode):
            return None
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"

    def stop(self, grace: float = 0) -> None:
        """Kill the ranks that do not end within `grace` seconds, and wait until they have gone."""
        for process in self._processes.values():
            process.join(grace)
            process.kill()
        for process in self._processes.values():
            process.join(_RELEASE_SECONDS)


def _run(work: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the parent acts on it
    work(*arguments)
