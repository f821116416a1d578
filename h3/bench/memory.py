"""`exact` under memory budgets, from the prompt to the MP4, beside the same clip with everything resident."""

import tempfile
from pathlib import Path
from typing import Any

from h3.bench.full_files import write_model
from h3.bench.watched import watched_clip
from h3.bench.workloads import TEXT_ROWS
from h3.config.presets import load_settings
from h3.pipeline import Pipeline
from h3.request import Request

REQUEST = Request(prompt="a" * TEXT_ROWS, steps=2, seed=0)  # the first step compiles kernels, and the second is timed


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline.from_pretrained(write_model(Path(folder)))
        return standard(pipeline) | {"362 frames under 24 GiB": longest(pipeline)}


def standard(pipeline: Pipeline) -> dict[str, Any]:
    pipeline.settings = load_settings(memory={"max_gpu": 12, "max_host": 16})
    capped = watched_clip(pipeline, REQUEST, host=True)
    pipeline.settings = load_settings()
    resident = watched_clip(pipeline, REQUEST)
    return {
        "under 12 GiB, and 16 on the host": capped,
        "resident": resident,
        "the same bytes": capped["sha256"] == resident["sha256"],
        "a capped step over a resident one": capped["steps, s"][-1] / resident["steps, s"][-1],
    }


def longest(pipeline: Pipeline) -> dict[str, Any]:
    pipeline.settings = load_settings(memory={"max_gpu": 24, "max_host": 9})
    return watched_clip(pipeline, REQUEST.replace(seconds=15, steps=1))
