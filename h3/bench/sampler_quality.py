"""How near each sampler comes, on the demo model, to the clip that 200 Euler steps give."""

import statistics
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

from h3.bench.demo import marks
from h3.bench.gpu_timing import relative_error
from h3.bench.held_out import HeldOutCase, each_case
from h3.bench.toy.measure import measure
from h3.checkpoint.model_configs import DEMO
from h3.pipeline import Pipeline
from h3.request import SAMPLERS

_STEPS, _REFERENCE_STEPS = (8, 12, 20, 50), 200
_PROMPTS = 16
_pipeline = cache(Pipeline.from_pretrained)  # one for each process


def run(model: str = DEMO) -> dict[str, Any]:
    """Errors are the medians of the latents' relative distances. `right` counts clips that are as asked."""
    cases = each_case(partial(compare, model), range(_PROMPTS))
    return {"prompts": len(cases)} | {
        name: {
            "picture": statistics.median(case[name]["picture"] for case in cases),
            "sound": statistics.median(case[name]["sound"] for case in cases),
            "right": sum(case[name]["right"] for case in cases),
        }
        for name in cases[0]
    }


def compare(model: str, number: int) -> dict[str, dict[str, float]]:
    case, pipeline, rows = HeldOutCase(number), _pipeline(model), {}
    reference = pipeline.sample(case.text.replace(steps=_REFERENCE_STEPS))
    with tempfile.TemporaryDirectory() as folder:
        for sampler, steps in ((sampler, steps) for sampler in SAMPLERS for steps in _STEPS):
            latents = pipeline.sample(case.text.replace(sampler=sampler, steps=steps))
            pipeline.decode(latents, output=(path := Path(folder, "clip.mp4")))
            rows[f"{sampler}, {steps}"] = {
                "picture": relative_error(latents.video, reference.video),
                "sound": relative_error(latents.audio, reference.audio),
                "right": all(marks(measure(path), case.scene.plot).values()),
            }
    return rows
