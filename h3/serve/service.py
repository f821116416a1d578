"""What the API and the studio share: one output folder, one queue, one group of ranks."""

import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from h3.errors import InputError
from h3.events import Monitor
from h3.expansion import Expander, Expansion
from h3.serve.catalogue import Catalogue
from h3.serve.client_uris import Sources
from h3.serve.clips import Clips
from h3.serve.http_refusals import DiskFull, Unavailable
from h3.serve.plan_cache import PlanCache
from h3.serve.serve_options import ServeOptions
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, StoredOrder, TakeId
from h3.serve.supervisor import Supervisor
from h3.serve.uploads import Uploads

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600


class Service:
    def __init__(self, options: ServeOptions) -> None:
        self.options, folder = options, options.outputs
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".lock", timeout=0, thread_local=False))
                self.uploads = Uploads(folder / "uploads", options.max_upload_bytes)
                self.clips = Clips(folder / "clips")
                self.catalogue = Catalogue(options, self.uploads)
                shutil.rmtree(options.cache, ignore_errors=True)
                self.planner = PlanCache(self.catalogue, options)
            except Timeout:
                raise InputError(f"Another server is using {folder}. Stop it, or give --outputs.") from None
            except OSError as error:
                raise InputError(f"Cannot keep outputs in {folder}: {error.strerror}.") from None
            self.sources = Sources(self.uploads, options)
            self.store = Store(folder / "jobs.sqlite")
            stack.callback(self.store.close)
            self.supervisor = Supervisor(options, self.catalogue, self.store, self.clips)
            # While jobs are missing from the store, nothing says which uploads they use.
            self._next_sweep = -float("inf") if self._compare_clips() else float("inf")
            self.close = stack.pop_all().close

    @contextmanager
    def working(self, on_hopeless: Callable[[str], None]) -> Iterator[None]:
        """The ranks take jobs for as long as the block lasts."""
        with suppress(Unavailable):  # the supervisor tries again before its first job
            self.store.interrupt(crashed=True)
        self.supervisor.start(on_hopeless)
        try:
            yield
        finally:
            self.supervisor.stop()
            with suppress(Unavailable):  # the next start does it
                self.store.interrupt(crashed=False)

    def submit(
        self,
        fields: dict[str, Any],
        preset: str | None,
        overrides: dict[str, Any] | None = None,
        *,
        takes: int = 1,
        apart: bool = False,
        made_from: TakeId | None = None,
    ) -> list[StoredJob]:
        """Check a request in full and queue it. With `apart` each take is a job of its own."""
        self.store.check_room(takes, self.options.max_queue)
        seed = secrets.randbits(32) if fields.get("seed") is None else fields["seed"]
        request = self.catalogue.request(fields | {"seed": seed})
        request.replace(seed=(request.seed or 0) + takes - 1)  # the last take's seed must be valid too
        settings = self.catalogue.settings(preset, overrides)
        plan = self.planner.plan(request, settings)
        if plan.job.refusal:
            raise InputError(plan.job.refusal)
        stored = self.catalogue.fields(request)
        jobs = [
            StoredJob(
                StoredOrder(
                    request=stored | {"seed": stored["seed"] + offset},
                    preset=preset or self.catalogue.preset,
                    overrides=overrides or {},
                    takes=1 if apart else takes,
                    model=self.catalogue.model,
                    settings=self.catalogue.to_store(settings),
                    weights=self.catalogue.weights,
                    made_from=made_from,
                    **{name: plan.facts[name] for name in ("width", "height", "frames", "rows", "steps", "warnings")},
                )
            )
            for offset in range(takes if apart else 1)
        ]
        self.store.add(jobs, self.options.max_queue)
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            self.uploads.sweep(self.store.uploads())
        return jobs

    def cancel(self, job_id: str, take: int | None = None) -> StoredJob:
        """The job, or one take of it. A running take stops at its next step, and finished ones stay."""
        return self.store.change(job_id, lambda job: job.cancelling(take))

    def requeue(self, job_id: str, take: int | None = None) -> StoredJob:
        """Undo a cancel, or try a failed job again. The job has its old place in the queue."""

        def again(job: StoredJob) -> StoredJob:
            queued = job.requeued(take)
            self.store.check_room(len(queued.unmade) - job.active * len(job.unmade), self.options.max_queue)
            return queued

        return self.store.change(job_id, again)

    def favour(self, job_id: str, take: int, favourite: bool = True) -> StoredJob:
        return self.store.change(job_id, lambda job: job.favouring(take, favourite))

    def delete(self, job_id: str, take: int | None = None) -> StoredJob:
        """The job, or one take of it, with its files. Returns what is left."""
        try:
            left = self.store.change(job_id, lambda job: job.deleting(take))
        except DiskFull:  # the files go first, to make room for the store to say so
            self.supervisor.discard(job_id, self.store.get(job_id).deleting(take).deleted_takes)
            left = self.store.change(job_id, lambda job: job.deleting(take))
        self.supervisor.discard(job_id, left.deleted_takes)
        return left

    def expand(self, fields: dict[str, Any]) -> Expansion:
        request, settings = self.catalogue.request(fields | {"seed": secrets.randbits(31)}), self.catalogue.settings()
        if settings.expansion.model and not settings.expansion.url:
            answer = self.supervisor.expand(request, settings)
            return Expansion(**answer.model_dump())
        inputs, expander = self.planner.decode(request), Expander(settings.expansion)
        try:
            return expander.expand(request.prompt, inputs, seed=request.seed or 0, monitor=Monitor())
        finally:
            expander.release()

    def _compare_clips(self) -> bool:
        """Whether the store knows every job that has clips. Also finishes any delete that a kill cut short."""
        states, on_disk, folder = self.store.states(), self.clips.job_ids(), self.clips.folder
        for job_id in on_disk & states.keys():
            self.supervisor.clean_up(job_id)
        if unknown := sorted(on_disk - states.keys()):
            cause = f"{folder} holds jobs that jobs.sqlite lacks: {len(unknown)}, such as {unknown[0]}."
            if not states:
                raise InputError(f"{cause} Put jobs.sqlite back, or move that folder away to start afresh.")
            log.warning("%s They are left alone, and not listed.", cause)
        return not unknown
