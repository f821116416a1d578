"""What the API and the studio share: one output folder, one queue, one group of ranks."""

import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from h3.errors import InputError
from h3.events import Monitor
from h3.expansion import Expander, Expansion
from h3.serve.catalogue import CHANGES, Catalogue
from h3.serve.change_sources import ChangeSources
from h3.serve.client_uris import Sources
from h3.serve.clips import Clips
from h3.serve.drafts import Drafts
from h3.serve.http_refusals import DiskFull, Unavailable
from h3.serve.latent_budget import LatentBudget
from h3.serve.overviews import Overviews
from h3.serve.plan_cache import PlanCache
from h3.serve.rank_messages import ExpandTask, ExportTask, News
from h3.serve.serve_options import ServeOptions
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, StoredOrder, TakeId
from h3.serve.supervisor import Supervisor
from h3.serve.take_exports import Export, Exports
from h3.serve.take_tasks import take_task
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
            self._sources = ChangeSources(folder / "h3-sources", self.store, self.clips, self.catalogue, self.uploads)
            self.drafts = Drafts(self.catalogue, self.planner, self.store, self.sources, self._sources)
            self.latents = LatentBudget(options, self.store, self.clips, self._sources.folder)
            self.overviews = Overviews(options.cache / "overviews")
            self._exports = Exports(options.cache / "exports", self._sources, self._decode)
            tasks = partial(
                take_task, options=options, catalogue=self.catalogue, clips=self.clips, sources=self._sources
            )
            self.supervisor = Supervisor(options, self.catalogue, self.store, self.clips, tasks, self._let_go)
            # While jobs are missing from the store, nothing says which uploads they use.
            self._next_sweep = -float("inf") if self._compare_clips() else float("inf")
            self._let_go(*self._sources.job_ids())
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
        made_from: TakeId | None = None,
    ) -> list[StoredJob]:
        """Check a request in full and queue it. The list holds its one job."""
        self.store.check_room(takes, self.options.max_queue)
        return [
            self.enqueue(replace(self.drafts.generate(fields, preset, overrides, takes=takes), made_from=made_from))
        ]

    def enqueue(self, order: StoredOrder) -> StoredJob:
        """Queue an order from `drafts`."""
        job = StoredJob(order)
        if order.kind in CHANGES and (source := order.made_from):
            with self.latents.lock:
                try:
                    self._sources.hold(job.id, source)
                    self.latents.touch(source.job_id, source.take)
                    self.store.add([job], self.options.max_queue)
                finally:
                    self._sources.release(job.id)  # only if it was not added
        else:
            self.store.add([job], self.options.max_queue)
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            self.uploads.sweep(self.store.uploads())
        return job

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
        self._exports.forget(job_id, left.deleted_takes)
        self.overviews.forget(job_id, left.deleted_takes)
        self._let_go(job_id)
        return left

    def export(self, take: TakeId, kind: str, *, lossless: bool = False, quick: bool = False) -> Export:
        """Start making a mov, wav, gif, webp or zip of a take, or learn how far that is. See `Exports.start`."""
        with self.latents.lock:
            export = self._exports.start(take, kind, lossless=lossless, quick=quick)
        if export.from_latents:
            self.latents.touch(take.job_id, take.take)
        return export

    def timeline(self, take: TakeId) -> dict[str, Any]:
        return self.overviews.describe(self.store.get(take.job_id), take.take, self._sources.files_of(take)[0])

    def expand(self, fields: dict[str, Any]) -> Expansion:
        request, settings = self.catalogue.request(fields | {"seed": secrets.randbits(31)}), self.catalogue.settings()
        if settings.expansion.model and not settings.expansion.url:
            answer = self.supervisor.errand(ExpandTask(request=request, settings=settings))
            return Expansion(**answer.model_dump())
        inputs, expander = self.planner.decode(request), Expander(settings.expansion)
        try:
            return expander.expand(request.prompt, inputs, seed=request.seed or 0, monitor=Monitor())
        finally:
            expander.release()

    def _decode(self, latents: Path, target: str, lossless: bool, on_news: Callable[[News], None]) -> None:
        task = ExportTask(latents=latents, target=target, lossless=lossless, settings=self.catalogue.settings())
        self.supervisor.errand(task, on_news)

    def _let_go(self, *job_ids: str) -> None:
        """Of the sources that these jobs no longer need, and of latents beyond the budget."""
        for job_id in job_ids:
            self._sources.release(job_id)
        self.latents.trim()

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
