"""End this process when another rank fails. Nothing else can interrupt a rank that waits in a collective call."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import torch.distributed as dist

OnAbort = Callable[[str], None] | None  # is called with the cause, just before the process ends

SILENCE = 120.0  # seconds without a heartbeat after which a rank counts as lost
_FIRST_BEAT = 600.0  # seconds for a rank to start: importing torch from a cold network disk is slow
_BEAT = 0.25  # seconds
_LINGER = 2.0  # seconds that a failing rank gives the others to read why, before torchrun stops them


def first_cause(store: dist.Store, cause: str) -> str:
    """Post why the run must end, unless a cause is posted already. Returns the first, as later ones follow from it."""
    return store.compare_set("cause", "", cause).decode()


class Watchdog:
    """A thread that raises this rank's heartbeat counter in the store, and watches the next rank's.

    If that counter stops, it posts that as the cause of failure. Once any rank has posted a cause, it ends the process.
    """

    def __init__(self, store: dist.Store, rank: int, size: int, silence: float, on_abort: OnAbort = None) -> None:
        self._on_abort = on_abort
        self._store, self._rank, self._size, self._silence = store, rank, size, silence
        self._stopped = threading.Event()
        self._beats = 0
        self._deadline: tuple[float, str] | None = None  # in beats, and the cause to post then
        self._thread = threading.Thread(target=self._watch, name="h3-watchdog", daemon=True)
        self._thread.start()

    @contextmanager
    def limit(self, seconds: float, cause: str) -> Iterator[None]:
        """End all ranks with `cause` if the block takes longer than `seconds`."""
        self._deadline = self._beats + seconds / _BEAT, cause
        try:
            yield
        finally:
            self._deadline = None

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(_LINGER)

    def report(self, cause: str) -> None:
        """Tell the other ranks why this one is leaving."""
        self.stop()
        with suppress(dist.DistError):
            first_cause(self._store, cause)
            self._acknowledge()

    def _acknowledge(self) -> None:
        """Count this rank as knowing the cause, and wait up to `_LINGER` for all the others to know it too."""
        self._store.add("told", 1)
        deadline = time.monotonic() + _LINGER
        while self._store.add("told", 0) < self._size and time.monotonic() < deadline:
            time.sleep(_BEAT / 5)

    def _watch(self) -> None:
        watched, beats, quiet = (self._rank + 1) % self._size, -1, 0
        try:
            while not self._stopped.wait(_BEAT):
                self._beats = self._store.add(f"beat/{self._rank}", 1)
                before, beats = beats, self._store.add(f"beat/{watched}", 0)
                # Silence is counted in this rank's own beats, not in real time, so that suspending and resuming all the
                # ranks together does not look like a failure.
                quiet = quiet + 1 if beats == before else 0
                if quiet * _BEAT > (limit := self._silence if beats else _FIRST_BEAT):
                    first_cause(self._store, f"Rank {watched} has been silent for {limit:g} s.")
                if (deadline := self._deadline) and self._beats > deadline[0]:
                    first_cause(self._store, deadline[1])
                if self._store.check(["cause"]):
                    self._abort(self._store.get("cause").decode())
        except dist.DistError:
            if not self._stopped.is_set():
                self._abort("The launcher has gone, or its host cannot be reached.")

    def _abort(self, cause: str) -> NoReturn:
        with suppress(OSError, ValueError):
            print(f"error: rank {self._rank} stops: {cause}", file=sys.stderr, flush=True)
        if self._on_abort:
            self._on_abort(cause)
        with suppress(dist.DistError):
            self._acknowledge()
        os._exit(1)
