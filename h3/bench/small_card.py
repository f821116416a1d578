"""Std from the prompt to the MP4 in 8 GiB of GPU memory and 16 of the host's, beside the same clip with no limit."""

import os
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from h3.bench.full_files import write_model, write_turbo
from h3.bench.gpu_timing import reset_peak
from h3.bench.watched import watched_clip
from h3.bench.workloads import TEXT_ROWS
from h3.checkpoint.model_configs import DitConfig
from h3.config.settings import USUAL_STEPS
from h3.pipeline import Pipeline
from h3.request import Request

SMALL = {"max_gpu": 8, "max_host": 16}
PORTABLE: dict[str, Any] = {"kernels": "triton", "attention": {"backend": "triton"}}  # none of Hopper's own kernels


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "model"))
        loras = write_turbo(Path(folder, "loras"), DitConfig()).parent
        for memory in (SMALL, {}):  # compile the kernels for both plans
            one_clip(model, loras, "turbo4", 2, memory)
            one_clip(model, loras, "exact", 1, memory)
        return {
            "turbo4": compare(model, loras, "turbo4", 4, 4),
            "exact": compare(model, loras, "exact", 2, USUAL_STEPS),
        }


def compare(model: Path, loras: Path, preset: str, steps: int, whole: int) -> dict[str, Any]:
    """It runs `steps` of the preset's `whole` number. Each of the rest is counted as taking as long as the last."""
    clips = {
        name: one_clip(model, loras, preset, steps, memory) for name, memory in (("8 GiB", SMALL), ("resident", {}))
    }
    small, resident = clips.values()
    seconds = [clip["in all, s"] + (whole - steps) * clip["steps, s"][-1] for clip in (small, resident)]
    return clips | {
        "the same bytes": small["SHA-256"] == resident["SHA-256"],
        "8 GiB over resident, the last step": small["steps, s"][-1] / resident["steps, s"][-1],
        f"8 GiB over resident, a clip of {whole} steps": seconds[0] / seconds[1],
    }


def one_clip(model: Path, loras: Path, preset: str, steps: int, memory: dict[str, int]) -> dict[str, Any]:
    """A new pipeline, with no cache on disk."""
    reset_peak()
    settings: dict[str, Any] = PORTABLE | {"memory": memory, "files": {"loras": loras}}
    with patch.dict(os.environ, H3_CACHE_GIB="0"):
        pipeline = Pipeline.from_pretrained(model, preset, **settings)
        figures = watched_clip(pipeline, Request(prompt="a" * TEXT_ROWS, steps=steps, seed=0), host=True)
    pipeline.models.release()
    return figures
