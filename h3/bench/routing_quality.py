"""Each of sparse attention's options on the demo model, against a fixed budget that computes as many blocks."""

import statistics
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from h3.bench.demo import marks
from h3.bench.held_out import HeldOutCase, each_case
from h3.bench.quality_meter import MeteredPipeline
from h3.bench.toy.measure import measure
from h3.checkpoint.model_configs import DEMO
from h3.clip import Clip
from h3.compare.distance import psnr, spectral_distance
from h3.config.presets import load_settings
from h3.request import Request

_PROMPTS, _STEPS = 16, 8
_SPARSE = {"query_block": 128, "keep_non_video": True, "min_rows": 0}  # as in `fast`, for text
# Sparse settings by name. A 10 s clip has 68 blocks of video, and a 5 s clip 35.
_FROM_TEXT: dict[str, dict[str, Any]] = {
    **{f"fixed {blocks}": {"sparsity": share} for blocks, share in {8: 0.9, 16: 0.78, 32: 0.55}.items()},
    "last layer dense": {"sparsity": 0.78, "dense_last_layers": 1},
}
_FROM_PICTURES: dict[str, dict[str, Any]] = {
    **{f"fixed {blocks}": {"sparsity": share} for blocks, share in {8: 0.8, 16: 0.63}.items()},
    "sparse references": {"sparsity": 0.63, "sparse_references": True},
}
_pipeline = cache(MeteredPipeline.from_pretrained)  # one for each process


class Routed(NamedTuple):
    clip: Clip
    kept: float  # the share of dense attention's blocks, warm-up included


def run(model: str = DEMO) -> dict[str, Any]:
    return summarise(each_case(partial(compare, model), range(_PROMPTS)))


def compare(model: str, number: int) -> dict[str, dict[str, float]]:
    return judge(number, make_clips(model, number))


def make_clips(model: str, number: int) -> dict[str, dict[str, Routed]]:
    """The demo's references have only 36 rows each, so it takes nine to fill some blocks."""
    case, pipeline = HeldOutCase(number), _pipeline(model)
    blank = case.reference.crop((0, 0, 1, 1)).resize(case.reference.size)
    among_blanks = case.from_reference.replace(references=[*[blank] * 4, case.reference, *[blank] * 4])

    def make(request: Request, sparse: dict[str, Any] | None) -> Routed:
        pipeline.settings = load_settings("exact", attention={"sparse": _SPARSE | sparse} if sparse else {})
        return Routed(pipeline.generate(request.replace(steps=_STEPS)), pipeline.meter.kept)

    tasks = {
        "text": (case.text.replace(seconds=10), _FROM_TEXT),
        "nine copies": (case.from_reference.replace(references=[case.reference] * 9), _FROM_PICTURES),
        "one among blanks": (among_blanks, _FROM_PICTURES),
    }
    return {
        task: {name: make(request, sparse) for name, sparse in {"exact": None, **variants}.items()}
        for task, (request, variants) in tasks.items()
    }


def judge(number: int, tasks: dict[str, dict[str, Routed]]) -> dict[str, dict[str, float]]:
    """A gain is in dB, over the fixed budgets' distances interpolated to the same share of blocks."""
    plot, found = HeldOutCase(number).scene.plot, {}
    for task, made in tasks.items():
        exact, rows = made["exact"].clip, {}
        for name, (clip, kept) in made.items():
            with tempfile.TemporaryDirectory() as folder:
                clip.save(path := Path(folder, "clip.mp4"))
                rows[name] = {"kept": kept, "right": float(all(marks(measure(path), plot).values()))}
            if clip is not exact:
                sound = spectral_distance(clip.audio, exact.audio)
                rows[name] |= {"psnr": psnr(clip.frames, exact.frames), "spectrum": sound}
        fixed = [row for name, row in rows.items() if name.startswith("fixed")]
        for name, row in rows.items():
            if name != "exact" and not name.startswith("fixed"):
                for key, sign in (("psnr", 1), ("spectrum", -1)):
                    control = np.interp(row["kept"], [x["kept"] for x in fixed], [x[key] for x in fixed])
                    row[f"{key} gain"] = sign * (row[key] - float(control))
                row["wins"] = float(row["psnr gain"] > 0)
            found[f"{task}, {name}"] = row
    return found


def summarise(cases: list[dict[str, dict[str, float]]]) -> dict[str, Any]:
    def over_cases(name: str, key: str) -> float:
        values = [case[name][key] for case in cases]
        return round(sum(values)) if key in ("right", "wins") else statistics.median(values)

    return {"prompts": len(cases)} | {
        name: {key: over_cases(name, key) for key in row} for name, row in cases[0].items()
    }
