"""Running a fixed-shape step as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Replay:
    """`step` on inputs shaped like `dummies`, which fix its device: a graph on a GPU, a plain call on a CPU.

    Making one runs `step` on the dummies. The outputs of a call last until the next call.
    """

    def __init__(self, step: Callable[..., Sequence[Tensor]], *dummies: Tensor) -> None:
        self._step = step
        self._inputs = [dummy.clone() for dummy in dummies]
        self._graph = None
        device = dummies[0].device
        if device.type == "cuda":
            with torch.cuda.device(device):
                step(*self._inputs)  # compiles the kernels, which a capture may not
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
