"""Bring blocks to the device on a copy stream, each while the one before it computes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from h3.models.offload.split import SLOTS
from h3.models.offload.trees import Tree, copy_into, flat_bytes

_STAGES, _STAGE_BYTES = 3, 64 << 20  # the number and size of the pinned buffers that unpinned weights pass through


class BlockStreamer:
    """Copies blocks on a thread of its own, so that the caller goes on queuing GPU work while files are read."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._api = device, torch.get_device_module(device)
        self._stream = self._api.Stream(device) if device.type == "cuda" else self._api.Stream()
        self._stages: deque[tuple[Tensor, Any]] = deque()  # a pinned buffer, and the event that ends its last copy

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
            return copy_into(tree, slot, self._copy), self._stream.record_event()

    def _copy(self, target: Tensor, source: Tensor) -> None:
        if not target.is_cuda or source.is_cuda or source.is_pinned():
            target.copy_(source, non_blocking=True)
            return
        # The source is not pinned, and the driver would copy it to pinned memory on one core. Instead torch fills one
        # of our pinned buffers on all cores, while the buffer before it is sent to the GPU.
        for to, piece in zip(target.split(_STAGE_BYTES), source.split(_STAGE_BYTES), strict=True):
            if len(self._stages) < _STAGES:
                stage = torch.empty(_STAGE_BYTES, dtype=torch.uint8, pin_memory=True)
            else:
                stage, sent = self._stages.popleft()
                sent.synchronize()
            to.copy_(stage[: len(piece)].copy_(piece), non_blocking=True)
            self._stages.append((stage, self._stream.record_event()))
