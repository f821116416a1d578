"""Copy from ordinary host memory to a GPU, through a few pinned buffers.

Left to itself, the driver pins such memory on one core. torch's own copy uses every core, but two threads that call it
at once each start a team of that size, and the teams hold each other up. So all callers share one set of threads.
"""

import os
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

_PIECE = 8 << 20  # bytes
_BUFFERS = 2  # for each thread: it fills one while the other is on the bus
_threads = ThreadPoolExecutor(min(8, os.cpu_count() or 1), thread_name_prefix="h3-staging")
_own = threading.local()


def send(target: Tensor, source: Tensor) -> None:
    """Queue a copy of flat bytes on the current stream. `source` has been read when this returns."""
    stream = torch.cuda.current_stream(target.device)
    list(_threads.map(partial(_send_piece, stream), target.split(_PIECE), source.split(_PIECE)))


def _send_piece(stream: torch.cuda.Stream, target: Tensor, source: Tensor) -> None:
    used: deque[tuple[Tensor, torch.cuda.Event]] = vars(_own).setdefault("used", deque())
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        if len(used) < _BUFFERS:
            buffer = torch.empty(_PIECE, dtype=torch.uint8, pin_memory=True)
        else:
            buffer, sent = used.popleft()
            sent.synchronize()
        np.copyto(buffer.numpy()[: len(source)], source.numpy())
        target.copy_(buffer[: len(source)], non_blocking=True)
        used.append((buffer, stream.record_event()))
