"""From a profiler trace: how long the transfers ran, and how much of that lay under other kernels."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

Span = tuple[float, float]


def trace_transfers(work: Callable[[], object], transfer: str, save: Path | None = None) -> tuple[float, float]:
    """Seconds in kernels whose name holds `transfer`, and the share of them during which another kernel ran."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        work()
        torch.cuda.synchronize()
    if save:
        trace.export_chrome_trace(str(save))
    kernels = [event for event in trace.events() if event.device_type == DeviceType.CUDA]
    spans = {False: list[Span](), True: list[Span]()}
    for kernel in kernels:
        spans[transfer in kernel.name].append((kernel.time_range.start, kernel.time_range.end))
    bare = covered(spans[True] + spans[False]) - covered(spans[False])
    return covered(spans[True]) / 1e6, 1 - bare / covered(spans[True])


def covered(spans: Iterable[Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
