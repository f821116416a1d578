"""One forward over longer sequences than Std: with a reference picture, and at 362 frames."""

from typing import Any

import torch

from h3.bench.full_size import RepeatedTensors
from h3.bench.timed import time_diffusers, time_ours
from h3.bench.workloads import LONGEST, Workload, reference_layout, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.models.dit import names


def run() -> dict[str, Any]:
    config = DitConfig()
    # diffusers does not fit 80 GB at 362 frames, so the blocks repeat. That changes memory, and not time.
    tensors = RepeatedTensors(names.wanted(config).shapes, torch.bfloat16, period=2, home="cuda")
    report = {}
    settings = {name: load_settings(name) for name in ("exact", "fast")}
    settings["fast, dense references"] = load_settings("fast", attention={"sparse": {"sparse_references": False}})
    for layout, presets in ((reference_layout(), tuple(settings)), (standard_layout(LONGEST), ("fast",))):
        model = config, tensors, Workload.of(layout, config, torch.device("cuda"))
        eager = time_diffusers(*model, repeats=1)
        runs = {name: time_ours(*model, settings[name], repeats=1).against(eager) for name in presets}
        report[f"{layout.rows:,} rows"] = {
            name: {key: value for key, value in figures.items() if key != "peak GiB"}
            for name, figures in {"diffusers": eager.figures, **runs}.items()
        }
    return report
