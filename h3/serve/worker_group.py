"""One group of worker processes, and the pipes to each. No other process can reach a pipe, so none needs a secret."""

import queue
import threading
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from h3.core.rank_processes import RankProcesses
from h3.errors import H3Error
from h3.serve.rank_messages import RankMessage
from h3.serve.worker import run_rank

TICK = 0.05  # seconds between looks at a cancel or a shutdown


class RanksLost(H3Error):
    """The group can take no more work, and must be replaced."""


class WorkerGroup:
    def __init__(self, size: int) -> None:
        self.size = size
        self._processes = RankProcesses()
        self._inbox: queue.Queue[tuple[int, RankMessage | None]] = queue.Queue()  # None: that rank has ended
        # A thread for each rank does the sending: a frozen rank fills its pipe, and must not freeze the server too.
        self._senders: list[tuple[ThreadPoolExecutor, Connection]] = []

    def start(self) -> None:
        for rank in range(self.size):
            (its_incoming, outgoing), (incoming, its_outgoing) = Pipe(duplex=False), Pipe(duplex=False)
            with its_incoming, its_outgoing:  # closed here, so that each side sees the other's end
                self._processes.start(rank, run_rank, rank, self.size, its_incoming, its_outgoing)
            self._senders.append((ThreadPoolExecutor(1, "h3-send"), outgoing))
            threading.Thread(target=self._listen, args=(rank, incoming), name="h3-rank", daemon=True).start()

    def send(self, message: RankMessage) -> None:
        for sender, outgoing in self._senders:
            sender.submit(outgoing.send, message)

    def receive(self, explained: Container[int] = ()) -> tuple[int, RankMessage] | None:
        """The next message and its rank, or None after a tick. Raises if a rank died that has not `explained`."""
        try:
            rank, message = self._inbox.get(timeout=TICK)
        except queue.Empty:
            return None
        if message is None and rank not in explained:
            how = self._processes.ending(rank) or "stopped answering"
            hint = ", which Linux sends when memory runs out" if "SIGKILL" in how else ". The server's log may say why"
            raise RanksLost(f"Worker {rank} died: it {how}{hint}.")
        return None if message is None else (rank, message)

    def stop(self) -> None:
        """Kill the group, and wait until its GPU memory is free. Ranks hold nothing that needs saving."""
        self._processes.stop()
        while self._senders:
            sender, outgoing = self._senders.pop()
            sender.submit(outgoing.close)
            sender.shutdown(wait=False)

    def _listen(self, rank: int, incoming: Connection) -> None:
        with suppress(EOFError, OSError), incoming:
            while True:
                self._inbox.put((rank, incoming.recv()))
        self._inbox.put((rank, None))
