"""A rank's end of its two pipes to the server, and the cancel flag of the task in hand."""

import os
import queue
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from h3.serve.rank_messages import CancelTask, RankMessage


class Link:
    def __init__(self, incoming: Connection, outgoing: Connection) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()  # a download reports from its own threads
        self._tasks: queue.Queue[RankMessage] = queue.Queue()
        self._cancel = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: RankMessage) -> None:
        with self._sending, suppress(OSError):
            self._outgoing.send(message)

    def next_task(self) -> Any:
        return self._tasks.get()

    def is_set(self) -> bool:
        return self._cancel.is_set()

    def _listen(self) -> None:
        try:
            while True:
                if isinstance(message := self._incoming.recv(), CancelTask):
                    self._cancel.set()
                else:
                    self._cancel.clear()  # one that came too late for the task before
                    self._tasks.put(message)
        finally:
            os._exit(1)  # the server has gone, and nothing else would free this GPU
