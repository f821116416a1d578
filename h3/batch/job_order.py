"""The order of a batch. A job that reads another job's clip is checked and made in a later round than that one."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob, folded
from h3.changes import Change
from h3.latents import SUFFIX


def rounds(jobs: Sequence[BatchJob], job_folder: Path, folder: Path) -> list[list[BatchJob]]:
    """Each job comes back with its `sources`. Those that could never have a turn get an error, in the first round."""
    clips = {folded(job.id): folder / job.output for job in jobs}
    makers = {_identity(folder / job.output): job.id for job in jobs}
    linked, changed = {}, set()
    for job in (_redirected(job, job_folder, folder, clips) for job in jobs):
        ids = {path: makers.get(_identity(path), job.id) for path in job.reads}
        linked[job.id] = replace(job, sources={path: name for path, name in ids.items() if name != job.id})
        if isinstance(job.request, Change):
            changed.add(makers.get(_identity(job.request.source)))
    linked = {name: replace(job, is_changed=name in changed) for name, job in linked.items()}
    sorter = TopologicalSorter({name: job.sources.values() for name, job in linked.items()})
    with suppress(CycleError):  # the sorter still gives every job that is not in the circle or behind it
        sorter.prepare()
    found, places = [], {name: place for place, name in enumerate(linked)}
    while ready := sorted(sorter.get_ready(), key=places.__getitem__):
        found.append([linked.pop(name) for name in ready])
        sorter.done(*ready)
    circle = "It waits for jobs that read one another's clips, so none of them can go first."
    stuck = [replace(job, error=circle, sources={}) for job in linked.values()]
    return [[*(found[0] if found else []), *stuck], *found[1:]]


def in_order(jobs: Sequence[BatchJob], before: Mapping[str, Entry]) -> list[BatchJob]:
    """Jobs that need the same weights go together. One that the last run died on goes last, lest it block the rest."""

    def key(job: BatchJob) -> tuple[bool, bool, tuple[str, ...]]:
        assert job.request
        died = before.get(job.id, {}).get("state") == "running"
        return died, bool(job.request.references), job.request.loras or ()

    return sorted(jobs, key=key)


def _redirected(job: BatchJob, job_folder: Path, folder: Path, clips: Mapping[str, Path]) -> BatchJob:
    """A source that is a job's id, or the latents beside a job's clip, becomes that clip. `clips` is by folded id."""
    if not isinstance(change := job.request, Change):
        return job
    source: Path = change.source
    name, is_file = folded(source.name), os.path.isfile(source)  # noqa: PTH113 (Path's raises for a long name)
    if source.parent == job_folder and name in clips:
        if is_file:
            return replace(job, error=f"{source.name!r} is both a job's id and a file. Rename one of them.")
    elif source.parent == job_folder and not is_file and f"{name}-1" in clips:
        return replace(job, error=f"{source.name!r} has several takes. Name one, such as {source.name + '-1'!r}.")
    elif source.parent == job_folder and not is_file:
        return replace(job, error=f"{change.kind}: {source.name!r:.80} is neither a job's id nor a file.")
    elif name.endswith(SUFFIX) and _identity(source) == _identity(folder / name):
        name = name.removesuffix(SUFFIX)
    else:
        return job
    return replace(job, request=change.replace(source=clips[name])) if name in clips else job


def _identity(path: Path) -> tuple[str, str]:
    folder, name = os.path.split(os.path.realpath(path))
    return folder, folded(name)
