"""Bring weights to the GPU on a thread and a stream of their own, while the ones before them are in use."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import torch

from h3.checkpoint.packed import Weight
from h3.checkpoint.tensors import Tensors, move

_AHEAD = 2  # weights on their way, beside the one in use


class ReadAhead:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __call__(self, tensors: Tensors, names: Sequence[str]) -> Generator[Weight]:
        """Each weight on the device, as it is stored. Queue all work on one before asking for the next."""
        if self._device.type != "cuda":
            yield from (move(tensors.read(name), self._device) for name in names)
            return
        compute = torch.cuda.current_stream(self._device)
        with ThreadPoolExecutor(1, thread_name_prefix="h3-reader") as reader:
            coming = deque(reader.submit(self._fetch, tensors, name) for name in names[:_AHEAD])
            for later in range(_AHEAD, len(names) + _AHEAD):
                weight = coming.popleft().result()
                if later < len(names):
                    coming.append(reader.submit(self._fetch, tensors, names[later]))
                try:
                    yield weight
                finally:
                    compute.synchronize()  # or the allocator could give a weight that is in use to the next copy
                del weight

    def _fetch(self, tensors: Tensors, name: str) -> Weight:
        with torch.cuda.stream(self._stream):
            weight = move(tensors.read(name), self._device)
        self._stream.synchronize()
        return weight

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Always the same one, because the allocator caches memory for each stream apart."""
        return torch.cuda.Stream(self._device)
