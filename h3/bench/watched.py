"""One clip through the whole pipeline, with its times and memory beside its plan's."""

import hashlib
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from h3.bench.host_peak import host_peak
from h3.events import Progress
from h3.pipeline import Pipeline
from h3.planning.placement import GIB
from h3.request import Request

_PLANNED_AS = {"load": "denoise", "prepare": "denoise"}


def watched_clip(pipeline: Pipeline, request: Request, *, host: bool = False) -> dict[str, Any]:
    """With `host`, the process's memory is watched too."""
    plan = pipeline.plan(request).placement
    peaks: dict[str, int] = {}
    in_use: dict[str, float] = {}
    steps: list[float] = []
    last = time.perf_counter()

    def watch(progress: Progress) -> None:
        nonlocal last
        stage = _PLANNED_AS.get(progress.stage, progress.stage)
        if progress.done:
            peaks[stage] = max(peaks.get(stage, 0), torch.cuda.max_memory_allocated())
        torch.cuda.reset_peak_memory_stats()
        if progress.stage == "denoise" and progress.done:
            steps.append(time.perf_counter() - last)
        if progress.stage == "denoise" or progress.done == progress.total:
            free, total = torch.cuda.mem_get_info()
            in_use[stage] = (total - free) / GIB
        last = time.perf_counter()

    watching: AbstractContextManager[list[int]] = host_peak() if host else nullcontext([])
    with tempfile.TemporaryDirectory() as folder, watching as on_host:
        start = time.perf_counter()
        clip = pipeline.generate(request, output=Path(folder, "clip.mp4"), on_progress=watch)
        total = time.perf_counter() - start
    made = {"picture": clip.frames, "sound": clip.audio}
    return {
        "clip": f"{clip.record.width}x{clip.record.height}, {len(clip.frames)} frames, {clip.record.attention}",
        "SHA-256": {name: hashlib.sha256(data.tobytes()).hexdigest()[:16] for name, data in made.items()},
        "plan": plan.summary,
        "in all, s": total,
        "stages, s": clip.timings,
        "steps, s": [round(step, 3) for step in steps],
        "peak of tensors, GiB": {stage: nbytes / GIB for stage, nbytes in peaks.items()},
        "estimate, GiB": {stage: nbytes / GIB for stage, nbytes in plan.peaks.items()},
        "estimate over peak": plan.gpu_bytes / max(peaks.values()),
        "in use on the card at the end of each stage, GiB": in_use,
        **({"host beside the page cache, GiB": on_host[0] / GIB} if host else {}),
    }
