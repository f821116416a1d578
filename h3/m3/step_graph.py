"""Running a fixed-shape step as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Replay:
    """Calls `step` on inputs of the shapes and device of `dummies`: as a CUDA graph on a GPU, directly on a CPU.

    On a GPU, constructing it runs `step` on the dummies, and each call overwrites the outputs of the one before.
    """

    def __init__(self, step: Callable[..., Sequence[Tensor]], *dummies: Tensor) -> None:
        self._step = step
        self._inputs = [dummy.clone() for dummy in dummies]
        self._graph = None
        device = dummies[0].device
        if device.type == "cuda":
            with torch.cuda.device(device):
                step(*self._inputs)  # compiles the kernels, which is not allowed during a capture
                self._graph = torch.cuda.CUDAGraph()
                # torch's default capture stream belongs to whichever GPU captured first.
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._outputs = step(*self._inputs)

    def __call__(self, *inputs: Tensor | int) -> Sequence[Tensor]:
        for buffer, value in zip(self._inputs, inputs, strict=True):
            if isinstance(value, int):
                buffer.fill_(value)
            else:
                buffer.copy_(value)
        if self._graph is None:
            return self._step(*self._inputs)
        self._graph.replay()
        return self._outputs
