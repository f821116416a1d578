"""Timing and comparing on a GPU."""

import gc
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor


def seconds(work: Callable[[], object], *, repeats: int, warmups: int = 1) -> float:
    """The median wall time of `work`, with the card drained before and after each run."""
    times = []
    for _ in range(warmups + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warmups:])


def relative_error(result: Tensor, reference: Tensor) -> float:
    return float((result.float() - reference.float()).norm() / reference.float().norm())


def reset_peak() -> None:
    """Free what the last measurement left, and start counting memory again."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def peak_gib() -> float:
    return torch.cuda.max_memory_allocated() / 2**30
