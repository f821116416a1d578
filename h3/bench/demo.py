"""Whether the demo model does as it is asked, read from the finished MP4s of plots that it was never trained on."""

import statistics
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from h3.bench.held_out import HeldOutCase, each_case
from h3.bench.toy.measure import Seen, measure
from h3.bench.toy.scene import Plot
from h3.checkpoint.model_configs import DEMO
from h3.compare.distance import psnr
from h3.media import read_clip
from h3.pipeline import Pipeline

_pipeline = cache(Pipeline.from_pretrained)  # one for each process


def run(model: str = DEMO, steps: int | None = None) -> dict[str, Any]:
    rows = each_case(partial(judge, model, steps))
    keyframes = [row["keyframe_psnr"] for row in rows]
    pans = [row["pan_error"] for row in rows if row["pan_error"] is not None]
    return {
        "plots": len(rows),
        **{
            way: {name: sum(row[way][name] for row in rows) for name in rows[0][way]}
            for way in ("words", "template", "keyframe", "reference")
        },
        "keyframe_psnr": {"least": min(keyframes), "median": statistics.median(keyframes)},
        "pan_error": statistics.mean(pans) if pans else None,
    }


def judge(model: str, steps: int | None, number: int) -> dict[str, Any]:
    case = HeldOutCase(number)
    requests = {
        "words": case.text,
        "template": case.text.replace(expand=True),
        "keyframe": case.from_keyframe,
        "reference": case.from_reference,
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = {way: Path(folder, f"{way}.mp4") for way in requests}
        for way, request in requests.items():
            _pipeline(model).generate(request.replace(steps=steps), output=paths[way])
        seen = {way: measure(path) for way, path in paths.items()}
        first = psnr(read_clip(paths["keyframe"])[0][:1], np.asarray(case.keyframe)[None])
    plot = case.scene.plot
    right = {way: marks(found, plot) | {"shape": found.shape == plot.shape} for way, found in seen.items()}
    return {**right, "keyframe_psnr": first, "pan_error": seen["words"].pan_error}


def marks(seen: Seen, plot: Plot) -> dict[str, bool]:
    return {name: getattr(seen, name) == getattr(plot, name) for name in ("colour", "direction", "pitch")}
