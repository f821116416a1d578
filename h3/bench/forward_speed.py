"""One forward at Std: diffusers, eager and compiled, then each of our presets."""

from typing import Any

import torch

from h3.bench.full_size import dit_tensors
from h3.bench.timed import profile_ours, time_diffusers, time_ours
from h3.bench.workloads import Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings


def run() -> dict[str, Any]:
    config = DitConfig()
    model = config, dit_tensors(config), Workload.of(standard_layout(), config, torch.device("cuda"))
    exact, fast = load_settings("exact"), load_settings("fast")
    sparser = load_settings(fast, attention={"sparse": {"sparsity": 0.9}})  # 64 of 590, and 7 of text and sound
    eager = time_diffusers(*model, repeats=2)
    return {
        "diffusers": eager.figures,
        "diffusers, compiled": time_diffusers(*model, repeats=2, compiled=True).against(eager),
        "exact": time_ours(*model, exact, repeats=2).against(eager),
        "fast, a sparse step": time_ours(*model, fast, repeats=3).against(eager),
        "fast, with 12% of blocks kept": time_ours(*model, sparser, repeats=3).against(eager),
        "fast, a warm-up step": time_ours(*model, fast, repeats=1, step=0).figures,
        # Last, because the profiler leaves every later launch slower.
        "profile of exact": profile_ours(*model, exact),
        "profile of fast": profile_ours(*model, fast),
    }
