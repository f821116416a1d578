"""The bfloat16 error of `exact` and of diffusers at full width, each against diffusers in float32."""

from dataclasses import replace
from typing import Any

import torch

from h3.bench.baseline import their_dit, their_forward
from h3.bench.full_size import RepeatedTensors, load_dit, our_forward
from h3.bench.gpu_timing import relative_error, reset_peak
from h3.bench.workloads import LONGEST, Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.core.layout import Given, Kind, Layout, build_layout
from h3.models.dit import names

_STEP = 2  # of 4: picture, sound and conditions all have different times


def run() -> dict[str, Any]:
    """Float32 is slow, so the deep case is short and the long one shallow."""
    return {
        "50 blocks, mixed references": errors(mixed_layout(), 50),
        "2 blocks, Std": errors(standard_layout(), 2),
        "1 block, 362 frames": errors(standard_layout(LONGEST), 1),
    }


def mixed_layout() -> Layout:
    kinds = torch.tensor([Kind.TEXT] * 21 + [Kind.TEXT_PICTURE] * 48 + [Kind.TEXT_VIDEO] * 24)
    given = [Given("picture", (1, 6, 8)), Given("video", (7, 4, 6), 37), Given("sound", None, 50)]
    return build_layout(kinds, given, (12, 8, 14), 65)


def errors(layout: Layout, blocks: int) -> dict[str, dict[str, float]]:
    reset_peak()
    config, settings = replace(DitConfig(), num_layers=blocks), load_settings("exact")
    tensors = RepeatedTensors(names.wanted(config).shapes, torch.bfloat16, period=4, home="cuda")
    work = Workload.of(layout, config, torch.device("cuda"), steps=4)
    outputs = [their_forward(their_dit(config, tensors, t), work)(_STEP) for t in (torch.float32, torch.bfloat16)]
    outputs.append(our_forward(load_dit(config, tensors, settings), work, settings)(_STEP))

    report = {}
    last_frame = slice(-layout.grid[1] * layout.grid[2], None)  # where a 32-bit offset would overflow
    for name, stream, rows in (("picture", 0, slice(None)), ("last rows", 0, last_frame), ("sound", 1, slice(None))):
        theirs, ours = (relative_error(output[stream][rows], outputs[0][stream][rows]) for output in outputs[1:])
        report[name] = {"diffusers": theirs, "ours": ours, "ratio": ours / theirs}
    return report
