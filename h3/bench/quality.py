"""`h3 compare` over the demo's held-out prompts: what each approximation changes, and how much arithmetic it saves."""

import statistics
import tempfile
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from h3.bench.demo import marks
from h3.bench.held_out import HeldOutCase, each_case
from h3.bench.quality_meter import MeteredPipeline
from h3.bench.toy.measure import measure
from h3.checkpoint.model_configs import DEMO
from h3.compare.trials import run_trials
from h3.config.presets import load_settings
from h3.config.settings import Settings

_STEPS = 50  # the released model's, and not the demo's own few
_BUDGETS = {8: 0.85, 16: 0.75}  # key blocks of the demo's 42, and the sparsity that keeps them
_pipeline = cache(MeteredPipeline.from_pretrained)  # one for each process


def variants() -> dict[str, Settings]:
    """Sparse attention is let loose on the demo's short sequence, which the presets would leave dense."""
    exact = load_settings("exact", steps=_STEPS)

    def sparse(sparsity: float, **options: Any) -> Settings:
        return load_settings(exact, attention={"sparse": {"sparsity": sparsity, "min_rows": 0, **options}})

    found = {
        "exact": exact,
        "fp8": load_settings(exact, fp8=True),
        "int8": load_settings(exact, linear="int8"),
        "8-bit attention": load_settings(exact, attention={"bits": 8}),
        **{f"cache {share}": load_settings(exact, cache={"threshold": share}) for share in (0.08, 0.2)},
        **{f"steps {steps}": load_settings(exact, steps=steps) for steps in (25, 35)},  # the cache's control
    }
    for blocks, sparsity in _BUDGETS.items():
        found |= {
            f"SubBlock {blocks}": sparse(sparsity),
            f"128-row queries {blocks}": sparse(sparsity, query_block=128),
            f"block means {blocks}": sparse(sparsity, query_cells=1, key_cells=1),
            f"random blocks {blocks}": sparse(sparsity),
        }
    # These two add to the budget, so they start from the smaller one and end near the larger.
    found["non-video kept 8"] = sparse(_BUDGETS[8], keep_non_video=True)
    found |= {f"head recall {share}": sparse(_BUDGETS[8], head_recall=share) for share in (0.7, 0.9)}
    found["quick"] = load_settings("quick", attention={"sparse": {"min_rows": 0}})
    return found | {
        name: load_settings(name, steps=_STEPS, attention={"sparse": {"min_rows": 0}}) for name in ("fast", "fastest")
    }


def run(model: str = DEMO) -> dict[str, Any]:
    cases = each_case(partial(compare, model))
    return {"prompts": len(cases), **{name: _summary([case[name] for case in cases]) for name in cases[0]}}


def compare(model: str, number: int) -> dict[str, dict[str, float]]:
    case, pipeline, rows = HeldOutCase(number), _pipeline(model), {}
    with tempfile.TemporaryDirectory() as folder:
        trials = run_trials(pipeline, case.text, settings := variants(), Path(folder))
        for name in settings:
            pipeline.random_blocks = name.startswith("random")
            trial = next(trials)
            right = all(marks(measure(Path(folder, f"{name}.mp4")), case.scene.plot).values())
            rows[name] = {"cost": pipeline.meter.operations, "right": right, **asdict(trial.distance)}
    return {name: row | {"cost": row["cost"] / rows["exact"]["cost"]} for name, row in rows.items()}


def _summary(rows: list[dict[str, float]]) -> dict[str, Any]:
    """Quartiles, since one clip that takes another path would swamp a mean."""
    summary: dict[str, Any] = {"cost": statistics.mean(row["cost"] for row in rows)}
    summary["right"] = sum(row["right"] for row in rows)
    if any(row["spectral"] for row in rows):
        for key in ("psnr", "ssim", "spectral", "loudness"):
            summary[key] = np.quantile([row[key] for row in rows], (0.25, 0.5, 0.75), method="nearest").tolist()
    return summary
