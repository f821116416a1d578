"""The CUDA streams on which ulysses.py overlaps transfers between ranks with attention.

On a CPU every stream and event is None, and work runs in the order in which it is written.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.cuda import Event, Stream

# With the main stream, `link` and `routing`, this makes 7. The driver has 8 hardware queues, and streams
# that have to share a queue wait for one another.
_ATTENTION_STREAMS = 4


class Streams:
    def __init__(self, device: torch.device | None) -> None:
        self._cuda = device is not None and device.type == "cuda"
        # High priority, so that a transfer gets the first multiprocessor that comes free, ahead of queued attention.
        self.link = Stream(device, priority=-1) if self._cuda else None
        # Likewise for choosing a group's key blocks, which would otherwise wait until the group before had all begun.
        self.routing = Stream(device, priority=-1) if self._cuda else None
        self._for_attention = [Stream(device) if self._cuda else None for _ in range(_ATTENTION_STREAMS)]

    def lane(self, group: int) -> Stream | None:
        """The stream on which a group of heads attends.

        Neighbouring groups get different streams, so that one can start on the multiprocessors that the end of the
        other leaves idle.
        """
        return self._for_attention[group % len(self._for_attention)]

    def mark(self) -> Event | None:
        """An event that fires when all the work now queued on the current stream has finished."""
        return torch.cuda.current_stream().record_event() if self._cuda else None

    def wait(self, mark: Event | None) -> None:
        if mark is not None:
            mark.wait()

    @contextmanager
    def on(self, stream: Stream | None, after: Event | None) -> Iterator[None]:
        """Queue the block's work on `stream`, to start once the event `after` has fired."""
        if stream is None:
            yield
            return
        with stream:
            self.wait(after)
            yield
