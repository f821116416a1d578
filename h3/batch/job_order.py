"""The order of a batch. A job that reads another job's clip is checked and made in a later round than that one."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob, folded


def rounds(jobs: Sequence[BatchJob], folder: Path) -> list[list[BatchJob]]:
    """Each job comes back with its `sources`. Those that could never have a turn get an error, in the first round."""
    makers = {_identity(folder / job.output): job.id for job in jobs}
    linked = {}
    for job in jobs:
        sources = (makers.get(_identity(path)) for path in job.reads)
        linked[job.id] = replace(job, sources=tuple(name for name in sources if name and name != job.id))
    sorter = TopologicalSorter({name: job.sources for name, job in linked.items()})
    with suppress(CycleError):  # the sorter still gives every job that is not in the circle or behind it
        sorter.prepare()
    found, places = [], {name: place for place, name in enumerate(linked)}
    while ready := sorted(sorter.get_ready(), key=places.__getitem__):
        found.append([linked.pop(name) for name in ready])
        sorter.done(*ready)
    circle = "It waits for jobs that read one another's clips, so none of them can go first."
    stuck = [replace(job, error=circle, sources=()) for job in linked.values()]
    return [[*(found[0] if found else []), *stuck], *found[1:]]


def in_order(jobs: Sequence[BatchJob], before: Mapping[str, Entry]) -> list[BatchJob]:
    """Jobs that need the same weights go together. One that the last run died on goes last, lest it block the rest."""

    def key(job: BatchJob) -> tuple[bool, bool, tuple[str, ...]]:
        assert job.request
        return before.get(job.id, {}).get("state") == "running", job.request.task == "ref2va", job.request.loras

    return sorted(jobs, key=key)


def _identity(path: Path) -> tuple[str, str]:
    folder, name = os.path.split(os.path.realpath(path))
    return folder, folded(name)
