"""Load weights on a thread and a CUDA stream of their own, while the job goes on with something else."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from queue import SimpleQueue

import torch

from h3.events import Monitor, Progress


class Background:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    @contextmanager
    def doing(self, work: Callable[[Monitor], object], monitor: Monitor) -> Iterator[None]:
        """Run `work` beside the block, and wait for it at the end. If the block raises, `work` is cancelled.

        `work` may report one stage. `monitor` hears of it only after the block and on this thread, so a job's stages
        still follow one another, and that stage's time is how long the job had to wait.
        """
        news: SimpleQueue[Progress | None] = SimpleQueue()
        stop = threading.Event()
        with ThreadPoolExecutor(1, thread_name_prefix="h3-background") as thread:
            try:
                outcome = thread.submit(self._run, work, Monitor(news.put, stop))
                outcome.add_done_callback(lambda _: news.put(None))
                yield
                if before := news.get():
                    with monitor.stage(before.stage, before.total) as advance:
                        for progress in iter(news.get, None):
                            advance(progress.done - before.done)
                            before = progress
                outcome.result()
            finally:
                stop.set()

    def _run(self, work: Callable[[Monitor], object], monitor: Monitor) -> None:
        with torch.no_grad():
            if self._device.type != "cuda":
                work(monitor)
                return
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                try:
                    work(monitor)
                finally:
                    self._stream.synchronize()

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Always the same one, because the allocator caches memory for each stream apart."""
        return torch.cuda.Stream(self._device)
