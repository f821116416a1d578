"""Record the attention of one group of heads as a CUDA graph, and replay it.

Sparse 8-bit attention launches some fifteen kernels for each group. On 8 GPUs a whole block takes 5 ms, which is no
longer than Python takes to queue those launches. A replay queues them all in one call.
"""

from collections.abc import Hashable

from torch import Tensor
from torch.cuda import CUDAGraph

from h3.attention import Attention


class Replayed:
    """Wraps an Attention, with one graph for each of its modes.

    A graph has its addresses built in, so every call must pass the same Q, K and V tensors, and the next call
    overwrites the result.
    """

    def __init__(self, attention: Attention) -> None:
        self._attention = attention
        self._graphs: dict[Hashable, tuple[CUDAGraph, Tensor]] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        mode = self._attention.mode(step=step, layer=layer)
        if mode in self._graphs:
            graph, output = self._graphs[mode]
            graph.replay()
            return output
        # The first call runs outside the capture: it may compile kernels, which is not allowed during one.
        output = self._attention(q, k, v, step=step, layer=layer)
        graph = CUDAGraph()
        # "thread_local": NCCL's own watchdog thread goes on making CUDA calls, which must not spoil the capture.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            self._graphs[mode] = graph, self._attention(q, k, v, step=step, layer=layer)
        finally:
            graph.capture_end()
        return output
