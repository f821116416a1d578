"""Before any weights load: which jobs are bad, which are finished, and which are still to do."""

from collections.abc import Sequence
from pathlib import Path

from h3.batch.digest import Digester
from h3.batch.history import History
from h3.batch.jobs import BatchJob
from h3.batch.manifest import Entry
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.errors import InputError
from h3.expansion import runs_here
from h3.job import plan_job
from h3.media import check_mp4, read_record
from h3.parallel.world import World
from h3.pipeline import Pipeline
from h3.request import Request


def check_jobs(pipeline: Pipeline, jobs: Sequence[BatchJob], before: dict[str, Entry], folder: Path) -> list[Entry]:
    """Each job's entry in the manifest. Decoding the media is slow, so every rank checks some."""
    everyone, digester = pipeline.world.everyone, Digester(pipeline.models.configs.name)
    mine = jobs[everyone.rank :: everyone.size]
    checked = [_entry(pipeline, job, History.of(before.get(job.id, {})), folder, digester) for job in mine]
    parts = [everyone.share(checked, rank) for rank in range(everyone.size)]
    return [parts[number % everyone.size][number // everyone.size] for number in range(len(jobs))]


def _entry(pipeline: Pipeline, job: BatchJob, past: History, folder: Path, digester: Digester) -> Entry:
    entry: Entry = {"id": job.id, "line": job.line}
    if job.request is None:
        return entry | {"state": "failed", "error": job.error} | past.carried
    output = folder / job.output
    try:
        settings = load_settings(pipeline.settings, **job.overrides)
        entry |= {"output": job.output, "digest": digester(job.request, settings)}
        if finished := past.finished(entry["digest"], output):
            return finished | entry
        _check_output(output, job.request, ours=bool(past.done))
        _check_expansion(job.request, settings, pipeline.world)
        models, world = pipeline.models, pipeline.world
        plan_job(job.request, settings, models.configs, models.device, models.dtype, world)
    except InputError as error:
        return entry | {"state": "failed", "seed": job.request.seed, "error": str(error)} | past.carried
    return entry | {"state": "pending", "seed": job.request.seed} | past.unfinished(entry["digest"]) | past.carried


def _check_expansion(request: Request, settings: Settings, world: World) -> None:
    if world.replicas > 1 and request.expand and runs_here(settings.expansion, request.prompt):
        raise InputError(
            "A language model in this process would take the other replicas' GPUs. Serve it and give --llm-url, "
            "or leave --ulysses out."
        )


def _check_output(output: Path, request: Request, *, ours: bool) -> None:
    check_mp4(output, request.files)
    if output.exists() and not ours:
        try:
            read_record(output)
        except InputError:
            raise InputError(f"Its clip would replace {output}, which h3 did not make. Give it another id.") from None
