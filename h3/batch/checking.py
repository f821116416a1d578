"""Before any weights load: which jobs are bad, which are finished, and which are still to do."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from h3.batch.digest import Digester
from h3.batch.jobs import BatchJob
from h3.batch.manifest import Entry
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.job import plan_job
from h3.media import check_output, read_record
from h3.pipeline import Pipeline
from h3.request import MediaFile, Request


def check_jobs(pipeline: Pipeline, jobs: Sequence[BatchJob], before: dict[str, Entry], folder: Path) -> list[Entry]:
    """Each job's entry in the manifest. Decoding the media is slow, so every rank checks some."""
    everyone, digester = pipeline.world.everyone, Digester(pipeline.models.configs.name)
    mine = jobs[everyone.rank :: everyone.size]
    checked = [_entry(pipeline, job, before.get(job.id, {}), folder, digester) for job in mine]
    parts = [everyone.share(checked, rank) for rank in range(everyone.size)]
    return [parts[number % everyone.size][number // everyone.size] for number in range(len(jobs))]


def _entry(pipeline: Pipeline, job: BatchJob, old: Entry, folder: Path, digester: Digester) -> Entry:
    entry: Entry = {"id": job.id, "line": job.line}
    if job.request is None:
        return entry | {"state": "failed", "error": job.error}
    models, output = pipeline.models, folder / job.output
    try:
        settings = load_settings(pipeline.settings, **job.overrides)
        entry |= {"output": job.output, "digest": digester(job.request, settings)}
        if old.get("state") == "done" and old.get("digest") == entry["digest"] and _size(output) == old.get("bytes"):
            return old | entry
        _check_output(output, job.request, ours=old.get("state") == "done")
        plan_job(job.request, settings, models.configs, models.device, models.dtype, gpus=pipeline.world.size)
    except InputError as error:
        return entry | {"state": "failed", "seed": job.request.seed, "error": str(error)}
    return entry | {"state": "pending", "seed": job.request.seed}


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return -1


def _check_output(output: Path, request: Request, *, ours: bool) -> None:
    check_output(output)
    if not output.exists():
        return
    videos = [reference.path for reference in request.references if isinstance(reference, MediaFile)]
    if any(output.samefile(video) for video in videos):
        raise InputError(f"Its clip would replace its own reference, {output}. Give it another id.")
    if not ours:
        try:
            read_record(output)
        except InputError:
            raise InputError(f"Its clip would replace {output}, which h3 did not make. Give it another id.") from None
