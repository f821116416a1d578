"""Bring blocks to the device on a copy stream, each while the one before it computes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from h3.checkpoint.staging import send
from h3.models.offload.split import SLOTS
from h3.models.offload.trees import Tree, copy_into, flat_bytes


class BlockStreamer:
    """Copies blocks on a thread of its own, so that the caller goes on queuing GPU work while files are read."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._api = device, torch.get_device_module(device)
        self._stream = self._api.Stream(device) if device.type == "cuda" else self._api.Stream()

    @contextmanager
    def carrying(self, trees: Sequence[Tree]) -> Iterator[Iterator[Tree]]:
        """Give an iterator over copies of `trees` on the device. Asking for one lets the one before be overwritten."""
        compute, size = self._api.current_stream(self._device), max(map(flat_bytes, trees))
        slots = [torch.empty(size, dtype=torch.uint8, device=self._device) for _ in trees[:SLOTS]]
        worker = ThreadPoolExecutor(1, thread_name_prefix="h3-streamer")
        coming: deque[Future] = deque()

        def order(index: int) -> None:
            if index < len(trees):
                coming.append(worker.submit(self._fetch, trees[index], slots[index % SLOTS], compute.record_event()))

        def arrivals() -> Iterator[Tree]:
            for index in range(len(trees)):
                tree, arrived = coming.popleft().result()
                compute.wait_event(arrived)
                yield tree
                order(index + SLOTS)

        try:
            for index in range(SLOTS):
                order(index)
            yield arrivals()
        finally:
            worker.shutdown(cancel_futures=True)
            compute.wait_stream(self._stream)  # no copy may still be running when the slots' memory is reused

    def _fetch(self, tree: Tree, slot: Tensor, free: Any) -> tuple[Tree, Any]:
        with self._api.stream(self._stream):
            self._stream.wait_event(free)
            return copy_into(tree, slot, _copy), self._stream.record_event()


def _copy(target: Tensor, source: Tensor) -> None:
    if target.is_cuda and not source.is_cuda and not source.is_pinned():
        send(target, source)
    else:
        target.copy_(source, non_blocking=True)
