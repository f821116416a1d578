"""Work through a job file. Each replica takes the next job when it is free."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from h3.batch.checking import check_flags, check_jobs
from h3.batch.digest import Digester
from h3.batch.history import History, kept_latents
from h3.batch.manifest import NAME, Entry, Manifest, read_manifest
from h3.batch.named_jobs import BatchJob, read_jobs
from h3.clip import Clip
from h3.config.presets import Choices, load_settings
from h3.errors import DecodeError, H3Error, InputError, one_line
from h3.events import Progress
from h3.latents import Latents
from h3.media import check_output
from h3.pipeline import Pipeline
from h3.planning.planner import draw_seed

OnProgress = Callable[[Progress], None] | None
Watch = Callable[[], AbstractContextManager[OnProgress]]


@dataclass(frozen=True)
class Outcome:
    """Counts of this file's jobs."""

    made: int
    skipped: int  # finished by an earlier run
    failed: int
    pending: int


@dataclass(frozen=True)
class Batch:
    """Every rank calls `run`, and gets the same Outcome. One rank calls `report` for each job that ends."""

    jobs: Path
    folder: Path
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Request fields, for the jobs that lack them
    report: Callable[[Entry], None] = lambda entry: None
    watch: Watch = nullcontext  # entered for each job, on its replica's first rank
    choices: Choices | None = None  # what the pipeline's settings were made from

    def run(self, pipeline: Pipeline, *, check_only: bool = False) -> Outcome:
        world, everyone = pipeline.world, pipeline.world.everyone
        with ExitStack() as held:
            with everyone.job():
                jobs, before, run = everyone.share(None if everyone.rank else self._open(held, pipeline))
                digester = Digester(pipeline.models.configs, self.choices or Choices(pipeline.settings))
                entries = {entry["id"]: entry for entry in check_jobs(pipeline, jobs, before, self.folder, digester)}
                # The clips of other job files, and of lines that are taken out for now, stay finished.
                others = {name: old for name, old in before.items() if name not in entries and History.of(old).carried}
                store = torch.distributed.PrefixStore(f"batch/{run}", world.store)
                manifest = Manifest(self.folder, entries | others, store)
                if everyone.rank == 0:
                    for entry in entries.values():
                        if entry["state"] == "failed":
                            self.report(entry)
                    if not check_only:
                        manifest.write()
            skipped = sum(entry["state"] == "done" for entry in entries.values())
            queue = [] if check_only else _in_order([j for j in jobs if entries[j.id]["state"] == "pending"], before)
            with everyone.job(), world.job():
                while (ticket := world.share(None if world.rank else store.add("taken", 1))) <= len(queue):
                    self._make(pipeline, queue[ticket - 1], manifest)
        manifest.catch_up()
        states = [manifest.entries[job.id]["state"] for job in jobs]
        return Outcome(states.count("done") - skipped, skipped, states.count("failed"), states.count("pending"))

    def _open(self, held: ExitStack, pipeline: Pipeline) -> tuple[list[BatchJob], dict[str, Entry], int]:
        check_flags(pipeline, self.defaults)
        check_output(self.folder / NAME)
        try:
            held.enter_context(FileLock(self.folder / ".lock", timeout=0))
        except Timeout:
            raise InputError(f"Another batch is writing to {self.folder}.") from None
        before = read_manifest(self.folder)
        if any(entry["state"] == "running" for entry in before.values()):  # that run was killed
            for partial in self.folder.glob(".h3-*.part"):
                partial.unlink(missing_ok=True)
        jobs = read_jobs(self.jobs, self.folder / ".inputs", self.defaults)
        return jobs, before, pipeline.world.store.add("batches", 1)

    def _make(self, pipeline: Pipeline, job: BatchJob, manifest: Manifest) -> None:
        world, output, start = pipeline.world, self.folder / job.output, time.perf_counter()
        leads, entry = world.rank == 0, manifest.entries[job.id]
        seed = world.share(draw_seed() if entry["seed"] is None else entry["seed"])
        entry = entry | {"state": "running", "seed": seed, "replica": world.replica, "started": _now()}
        if leads:
            manifest.put(entry)
        world.agree()
        try:
            with _settings(pipeline, job), self.watch() if leads else nullcontext() as on_progress:
                clip = _clip(pipeline, job, entry, output, on_progress)
            stages = {stage: round(seconds, 3) for stage, seconds in clip.timings.items()}
            entry = {key: value for key, value in entry.items() if key not in ("earlier", "latents")}
            entry |= {"state": "done", "warnings": clip.warnings, "stages": stages}
        except (H3Error, torch.OutOfMemoryError) as error:
            if world.size > 1 and not isinstance(error, H3Error):
                raise
            entry |= {"state": "failed", "error": str(error) if isinstance(error, H3Error) else one_line(error)}
            if isinstance(error, DecodeError):
                entry["latents"] = str(error.latents.absolute())
        if leads:
            entry |= {"bytes": output.stat().st_size} if entry["state"] == "done" else {}
            manifest.put(entry | {"finished": _now(), "seconds": round(time.perf_counter() - start, 3)})
            self.report(manifest.entries[job.id])


def _clip(pipeline: Pipeline, job: BatchJob, entry: Entry, output: Path, on_progress: OnProgress) -> Clip:
    assert job.request
    world = pipeline.world
    latents: Latents | None = world.share(None if world.rank else kept_latents(entry))
    if latents is None:
        return pipeline.generate(job.request.replace(seed=entry["seed"]), output=output, on_progress=on_progress)
    clip = pipeline.decode(latents, output=output, on_progress=on_progress, keep=True)
    Path(entry["latents"]).unlink(missing_ok=True)
    return clip


def _in_order(jobs: list[BatchJob], before: dict[str, Entry]) -> list[BatchJob]:
    """Jobs that need the same weights go together. One that the last run died on goes last, lest it block the rest."""

    def key(job: BatchJob) -> tuple[bool, bool, tuple[str, ...]]:
        assert job.request
        return before.get(job.id, {}).get("state") == "running", job.request.task == "ref2va", job.request.loras

    return sorted(jobs, key=key)


@contextmanager
def _settings(pipeline: Pipeline, job: BatchJob) -> Iterator[None]:
    usual = pipeline.settings
    pipeline.settings = load_settings(usual, **job.overrides)
    try:
        yield
    finally:
        pipeline.settings = usual


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
