"""`exact` under memory budgets, from the prompt to the MP4."""

import tempfile
from pathlib import Path
from typing import Any

from h3.bench.full_files import write_model
from h3.bench.watched import watched_clip
from h3.bench.workloads import TEXT_ROWS
from h3.config.presets import load_settings
from h3.pipeline import Pipeline
from h3.request import Request

REQUEST = Request(prompt="a" * TEXT_ROWS, steps=2, seed=0)


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline.from_pretrained(write_model(Path(folder)))
        pipeline.settings = load_settings(memory={"max_gpu": 12, "max_host": 16})
        standard = watched_clip(pipeline, REQUEST, host=True)
        pipeline.settings = load_settings(memory={"max_gpu": 24, "max_host": 16})
        longest = watched_clip(pipeline, REQUEST.replace(seconds=15, steps=1), host=True)
    return {"124 frames under 12 GiB": standard, "362 frames under 24 GiB": longest}
