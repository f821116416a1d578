"""An `exact` Std forward with its blocks streamed under a 12 GiB budget, beside the same forward resident."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from h3.bench.full_size import Forward, RepeatedTensors, load_dit, our_forward
from h3.bench.gpu_timing import peak_gib, reset_peak, seconds
from h3.bench.workloads import TEXT_ROWS, Workload, standard_layout
from h3.checkpoint.model_configs import RELEASED, DitConfig, find_model
from h3.config.presets import load_settings
from h3.events import Monitor
from h3.kernels.block import choose_kernels
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.parallel import World
from h3.planning.placement import GIB
from h3.planning.planner import plan_job
from h3.request import Request
from h3.stages.allocator import Allocator, this_machine

_PERIOD = 3  # more distinct blocks than there are slots, so that a stale slot would show


def run() -> dict[str, Any]:
    config, device, dtype = DitConfig(), torch.device("cuda", torch.cuda.current_device()), torch.bfloat16
    tensors = RepeatedTensors(names.wanted(config).shapes, dtype, period=_PERIOD, home="cpu")
    loader, allocator = Loader(tensors, device, dtype, choose_kernels("auto", device)), Allocator(device)
    work, request = Workload.of(standard_layout(), config, device, steps=2), Request(prompt="a" * 4 * TEXT_ROWS)
    our_forward(load_dit(replace(config, num_layers=1), tensors, load_settings()), work, load_settings())(0)  # compiles

    dit, outputs = None, []
    figures: dict[str, Any] = {}
    for name, memory in (("under 12 GiB", {"max_gpu": 12, "max_host": 16}), ("resident", {})):
        reset_peak()
        settings = load_settings(memory=memory)
        plan = plan_job(request, settings, find_model(RELEASED, offline=True), this_machine(device, World())).placement
        allocator.follow(plan.room("denoise"), enforce=bool(memory), gpus=1)
        dit = dit or Dit(config, loader, Monitor(), split=plan.split)
        dit.arrange(loader, plan.split, Monitor())
        time, output = _timed(our_forward(dit, work, settings))
        outputs.append(output)
        figures[name] = {"plan": plan.summary, "seconds": time, "peak GiB": peak_gib()}
        if memory:  # the resident plan has the VAEs beside the DiT
            figures[name]["estimate GiB"] = plan.peaks["denoise"] / GIB
    streamed, resident = (figures[name]["seconds"] for name in figures)
    return figures | {"the same bytes": torch.equal(*outputs), "streamed over resident": streamed / resident}


def _timed(forward: Forward) -> tuple[float, Tensor]:
    velocities: list[Tensor] = []
    time = seconds(lambda: velocities.extend(forward(1)), repeats=1, warmups=0)
    return time, torch.cat([velocity.flatten() for velocity in velocities]).cpu()
