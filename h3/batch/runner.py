"""Work through a job file. Each replica takes the next job when it is free."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from filelock import FileLock, Timeout

from h3.batch.checking import JobChecker, Verdict, check_flags
from h3.batch.clip_folder import ClipFolder
from h3.batch.digest import Digester
from h3.batch.history import History
from h3.batch.job_order import in_order, rounds
from h3.batch.known_ids import with_known_ids
from h3.batch.manifest import NAME, Entry, Manifest, read_manifest
from h3.batch.named_jobs import BatchJob, read_jobs
from h3.batch.spare_clips import spare_clips
from h3.batch.turns import Turns, Watch, writing
from h3.config.presets import Choices
from h3.errors import H3Error, InputError
from h3.media import check_output
from h3.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """Counts of this file's jobs."""

    made: int
    skipped: int  # finished by an earlier run
    failed: int
    pending: int


@dataclass(frozen=True)
class Batch:
    """Every rank calls `run`, and gets the same Outcome. One rank calls `report` for each job that is made or fails."""

    jobs: Path
    folder: Path
    defaults: Mapping[str, Any] = field(default_factory=dict)  # fields, for the jobs that lack them
    report: Callable[[Entry], None] = lambda entry: None
    watch: Watch = nullcontext  # entered for each job, on its replica's first rank
    choices: Choices | None = None  # what the pipeline's settings were made from
    keep_latents: bool = False

    def run(self, pipeline: Pipeline, *, check_only: bool = False) -> Outcome:
        everyone = pipeline.world.everyone
        digester = Digester(pipeline.models.configs, self.choices or Choices(pipeline.settings))
        checker = JobChecker(pipeline, ClipFolder(self.folder), digester)
        with ExitStack() as held:
            with everyone.job():
                jobs, plan, before, run = everyone.share(None if everyone.rank else self._open(held, checker))
            store = dist.PrefixStore(f"batch/{run}", pipeline.world.store)
            entries = {job.id: _waiting(job, before.get(job.id, {})) for job in jobs}
            # The clips of other job files, and of lines that are taken out for now, stay finished.
            others = {name: old for name, old in before.items() if name not in entries and History.of(old).carried}
            manifest = Manifest(self.folder, entries | others, store)
            verdicts: dict[str, Verdict] = {}
            for ready in plan:
                self._check(ready, checker, manifest, verdicts)
            for number, ready in enumerate([] if check_only else plan):
                waited = [job for job in ready if verdicts[job.id].waits]
                self._check(waited, checker, manifest, verdicts)
                with everyone.job(), writing(self.folder):
                    if everyone.rank == 0:
                        manifest.write()
                pending = {job.id: verdicts[job.id] for job in ready if verdicts[job.id].entry["state"] == "pending"}
                queue = in_order([job for job in ready if job.id in pending], before)
                self._make(queue, pending, checker, manifest, store, f"taken/{number}")
        states, made = [manifest.entries[job.id]["state"] for job in jobs], store.add("made", 0)
        return Outcome(made, states.count("done") - made, states.count("failed"), states.count("pending"))

    def _open(
        self, held: ExitStack, checker: JobChecker
    ) -> tuple[list[BatchJob], list[list[BatchJob]], dict[str, Entry], int]:
        """The jobs, the same in rounds, the last run's entries, and this run's number."""
        check_flags(checker.pipeline, self.defaults)
        check_output(self.folder / NAME)
        try:
            held.enter_context(FileLock(self.folder / ".lock", timeout=0))
        except Timeout:
            raise InputError(f"Another batch is writing to {self.folder}.") from None
        before = read_manifest(self.folder)
        if any(entry["state"] == "running" for entry in before.values()):  # that run was killed
            checker.folder.remove_partial_files()
        jobs = with_known_ids(read_jobs(self.jobs, self.folder / ".inputs", self.defaults), before, checker.digester)
        plan = rounds(jobs, self.jobs.absolute().parent, self.folder)
        return jobs, plan, before, checker.pipeline.world.store.add("batches", 1)

    def _check(
        self, jobs: Sequence[BatchJob], checker: JobChecker, manifest: Manifest, verdicts: dict[str, Verdict]
    ) -> None:
        """Note each job's verdict and entry. Decoding media is slow, so every rank checks some."""
        everyone = checker.pipeline.world.everyone
        with everyone.job():
            mine = [_verdict(job, checker, manifest.entries, verdicts) for job in jobs[everyone.rank :: everyone.size]]
            parts = [everyone.share(mine, rank) for rank in range(everyone.size)]
        for number, job in enumerate(jobs):
            verdicts[job.id] = parts[number % everyone.size][number // everyone.size]
            manifest.entries[job.id] = entry = verdicts[job.id].entry
            if everyone.rank == 0 and entry["state"] == "failed":
                self.report(entry)
            elif everyone.rank == 0 and "replaces" in entry:
                old, kept = self.folder / entry["output"], self.folder / entry["replaces"]
                log.warning(
                    f"{old} is not what line {entry['line']} asks for. It will be replaced, and kept as {kept}."
                )

    def _make(
        self,
        queue: Sequence[BatchJob],
        pending: Mapping[str, Verdict],
        checker: JobChecker,
        manifest: Manifest,
        store: dist.Store,
        counter: str,
    ) -> None:
        world, everyone = checker.pipeline.world, checker.pipeline.world.everyone
        turns = Turns(checker, manifest, self.report, self.watch, self.keep_latents)
        with everyone.job():
            found = None if everyone.rank else spare_clips(list(pending.values()), manifest.entries, checker.folder)
            spares = everyone.share(found)
        with everyone.job(), world.job():
            try:
                while (ticket := world.share(None if world.rank else store.add(counter, 1))) <= len(queue):
                    job = queue[ticket - 1]
                    if turns.take(job, spares.get(job.id)) and world.rank == 0:
                        store.add("made", 1)
            except H3Error:
                store.add(counter, len(queue))  # so that the other replicas find no more jobs
                raise
        manifest.catch_up()


def _waiting(job: BatchJob, before: Entry) -> Entry:
    return job.entry | {"state": "pending"} | History.of(before).carried


def _verdict(job: BatchJob, checker: JobChecker, entries: Mapping[str, Entry], known: Mapping[str, Verdict]) -> Verdict:
    if failed := next((name for name in job.sources.values() if entries[name]["state"] == "failed"), None):
        job = replace(job, error=f"It reads the clip of {failed!r}, which failed.")
    coming = {file: known[name].record for file, name in job.sources.items() if entries[name]["state"] == "pending"}
    return checker(job, entries[job.id], coming)
