"""A head group's attention as a CUDA graph.

Sparse 8-bit attention is some fifteen launches a group. On 8 GPUs a whole block takes 5 ms, which is no longer than
Python takes to queue them.
"""

from collections.abc import Hashable

from torch import Tensor
from torch.cuda import CUDAGraph

from h3.attention import Attention


class Replayed:
    """An Attention whose inputs stay at one address. A result is valid until the next call."""

    def __init__(self, attention: Attention) -> None:
        self._attention = attention
        self._graphs: dict[Hashable, tuple[CUDAGraph, Tensor]] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        mode = self._attention.mode(step=step, layer=layer)
        if mode in self._graphs:
            graph, output = self._graphs[mode]
            graph.replay()
            return output
        output = self._attention(q, k, v, step=step, layer=layer)  # compiles and plans, which a capture must not
        graph = CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")  # NCCL's watchdog thread goes on making CUDA calls
        try:
            self._graphs[mode] = graph, self._attention(q, k, v, step=step, layer=layer)
        finally:
            graph.capture_end()
        return output
