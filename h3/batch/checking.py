"""Before any weights load: which jobs are bad, which are finished, and which are still to do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from h3.attention import check_attention
from h3.batch.digest import Digester
from h3.batch.history import History
from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob
from h3.checkpoint.locate import locate
from h3.checkpoint.loras.choose import find_loras
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.errors import InputError
from h3.expansion import runs_here
from h3.media import check_mp4, read_record
from h3.media.files import blame, open_container
from h3.parallel.world import World
from h3.pipeline import Pipeline
from h3.request import Request


def check_flags(pipeline: Pipeline, defaults: Mapping[str, Any]) -> None:
    """What is wrong for every job is no job's fault."""
    models = pipeline.models
    head_dim = models.configs.dit("transformer").attention_head_dim
    check_attention(pipeline.settings.attention, head_dim=head_dim, dtype=models.dtype, device=models.device)
    locate(models.configs, "vae")  # which looks into every file of --weights
    find_loras(Request(prompt="Any", **defaults).loras, models.configs)


def check_jobs(
    pipeline: Pipeline, jobs: Sequence[BatchJob], before: dict[str, Entry], folder: Path, digester: Digester
) -> list[Entry]:
    """Each job's entry in the manifest. Decoding the media is slow, so every rank checks some."""
    everyone = pipeline.world.everyone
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
        old = digester.first_format(job)
        known = old in (past.done.get("digest"), past.attempt.get("digest"))
        entry |= {"output": job.output, "digest": old if known else digester.asked(job)}
        if finished := past.finished(entry["digest"], output):
            return finished | entry
        _check_output(output, job.request, past)
        _check_expansion(job.request, settings, pipeline.world)
        replace(pipeline.stages(), settings=settings).check(job.request)
    except InputError as error:
        return entry | {"state": "failed", "seed": job.request.seed, "error": str(error)} | past.carried
    return entry | {"state": "pending", "seed": job.request.seed} | past.unfinished(entry["digest"]) | past.carried


def _check_expansion(request: Request, settings: Settings, world: World) -> None:
    if world.replicas > 1 and request.expand and runs_here(settings.expansion, request.prompt):
        raise InputError(
            "A language model in this process would take the other replicas' GPUs. Serve it and give --llm-url, "
            "or leave --ulysses out."
        )


def _check_output(output: Path, request: Request, past: History) -> None:
    """A clip of h3's may be replaced, and so may this job's own if it is damaged. Someone's edit of it may not."""
    check_mp4(output, request.files)
    if not output.exists() or (past.done and not _opens(output)):
        return
    # After a later attempt, the clip may be that one's, finished just before a kill.
    if past.done and not past.attempt and output.stat().st_size != past.done.get("bytes"):
        raise InputError(f"{output} has been changed since h3 made it. Move or delete it to make the clip again.")
    try:
        read_record(output)
    except InputError:
        raise InputError(f"Its clip would replace {output}, which h3 did not make. Give it another id.") from None


def _opens(path: Path) -> bool:
    try:
        with blame(path), open_container(path) as container:
            return bool(container.streams.video)
    except InputError:
        return False
