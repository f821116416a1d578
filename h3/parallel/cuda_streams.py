"""The CUDA streams of the pipelined exchange. On a CPU each is None, and work runs in the order it is written."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.cuda import Event, Stream

# With the main and the link stream this stays under the driver's 8 hardware queues, past which streams share one.
_LANES = 4


class Streams:
    def __init__(self, device: torch.device | None) -> None:
        self._cuda = device is not None and device.type == "cuda"
        # A transfer takes the first SM that comes free, ahead of the attention tiles that are queued for it.
        self.link = Stream(device, priority=-1) if self._cuda else None
        self._lanes = [Stream(device) if self._cuda else None for _ in range(_LANES)]

    def lane(self, group: int) -> Stream | None:
        """Neighbouring groups get different streams, so that one's first tiles fill the other's last wave."""
        return self._lanes[group % len(self._lanes)]

    def mark(self) -> Event | None:
        """The end of all that is queued on the current stream."""
        return torch.cuda.current_stream().record_event() if self._cuda else None

    def wait(self, mark: Event | None) -> None:
        if mark is not None:
            mark.wait()

    @contextmanager
    def on(self, stream: Stream | None, after: Event | None) -> Iterator[None]:
        if stream is None:
            yield
            return
        with stream:
            self.wait(after)
            yield
