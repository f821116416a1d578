"""Time whole forwards of either runner.

One block of the same shapes goes just before, so that no kernel, plan or allocation is made on the clock.
"""

import gc
import statistics
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from h3.attention import Attention
from h3.bench.baseline import their_dit, their_forward
from h3.bench.full_size import Forward, attention_for, load_dit, our_forward
from h3.bench.gpu_timing import peak_gib, relative_error, reset_peak, seconds
from h3.bench.workloads import Workload
from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.tensors import Tensors
from h3.config.settings import Settings

SPARSE_STEP = 25  # of 50: past any warm-up
_GEMMS = ("aten::mm", "aten::addmm", "aten::_scaled_mm", "multiply", "_multiply")  # torch's, then our kernels


@dataclass(frozen=True, eq=False)
class Timed:
    figures: dict[str, Any]
    video: Tensor  # the velocity, on the CPU

    def against(self, baseline: "Timed") -> dict[str, Any]:
        return self.figures | {
            "speed-up": baseline.figures["seconds"] / self.figures["seconds"],
            "relative distance from diffusers": relative_error(self.video, baseline.video),
        }


def time_diffusers(
    config: DitConfig, tensors: Tensors, work: Workload, *, repeats: int, compiled: bool = False
) -> Timed:
    def build(config: DitConfig) -> Forward:
        model = their_dit(config, tensors, torch.bfloat16)
        if compiled:
            for block in model.transformer_blocks:
                block.compile(fullgraph=True)
        return their_forward(model, work)

    reset_peak()
    forward = build(config)
    build(replace(config, num_layers=1))(SPARSE_STEP)
    return _time(forward, SPARSE_STEP, repeats)


def time_ours(
    config: DitConfig, tensors: Tensors, work: Workload, settings: Settings, *, repeats: int, step: int = SPARSE_STEP
) -> Timed:
    reset_peak()
    dit = load_dit(config, tensors, settings)
    attention = attention_for(dit, work, settings)
    forward = our_forward(dit, work, settings, attention)
    _warm_up(config, tensors, work, settings, step)
    timed = _time(forward, step, repeats)
    return Timed({"attention": attention.name, **timed.figures}, timed.video)


def profile_ours(config: DitConfig, tensors: Tensors, work: Workload, settings: Settings) -> dict[str, Any]:
    """Where a forward's time goes. Whatever is neither a GEMM nor attention, idle time too, counts as outside."""
    reset_peak()
    dit = load_dit(config, tensors, settings)
    attention = _Clocked(attention_for(dit, work, settings), [])
    forward = our_forward(dit, work, settings, attention)
    _warm_up(config, tensors, work, settings, SPARSE_STEP)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
        total = seconds(lambda: forward(SPARSE_STEP), repeats=1, warmups=0)
    events = trace.key_averages()
    gemms = sum(event.self_device_time_total for event in events if event.key in _GEMMS) / 1e6
    attending = sum(start.elapsed_time(end) for start, end in attention.spans) / 1e3
    kernels = sorted((e for e in events if e.device_type == DeviceType.CUDA), key=lambda e: -e.self_device_time_total)
    return {
        "GEMMs, s": gemms,
        "attention, s": attending,
        "share outside both": 1 - (gemms + attending) / total,
        "kernels, s": {event.key[:60]: event.self_device_time_total / 1e6 for event in kernels[:14]},
    }


def _warm_up(config: DitConfig, tensors: Tensors, work: Workload, settings: Settings, step: int) -> None:
    our_forward(load_dit(replace(config, num_layers=1), tensors, settings), work, settings)(step)


def _time(forward: Forward, step: int, repeats: int) -> Timed:
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    outputs: list[Tensor] = []
    times = [seconds(lambda: outputs.append(forward(step)[0]), repeats=1, warmups=0) for _ in range(repeats)]
    figures = {"seconds": statistics.median(times), "each": [round(t, 3) for t in times], "peak GiB": peak_gib()}
    return Timed(figures, outputs[-1].cpu())


@dataclass(frozen=True)
class _Clocked:
    inner: Attention
    spans: list[tuple[torch.cuda.Event, torch.cuda.Event]]
    name = "clocked"

    def mode(self, *, step: int, layer: int) -> Hashable:
        return self.inner.mode(step=step, layer=layer)

    def rounding(self, *, step: int, layer: int) -> None:
        """None, so that all of attention's work happens in the call that is timed."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        out = self.inner(q, k, v, step=step, layer=layer)
        end.record()
        self.spans.append((start, end))
        return out
