"""Which job is next. One that this server cannot make stays queued, says why, and lets the others pass."""

import logging
import time
from contextlib import suppress
from functools import partial

from h3.serve.catalogue import Catalogue
from h3.serve.clips import Clips
from h3.serve.http_refusals import DiskFull, NotFound
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0  # between looks at jobs that cannot start: a missing LoRA may be put back


class JobQueue:
    def __init__(self, store: Store, catalogue: Catalogue, clips: Clips) -> None:
        self._store, self._catalogue, self._clips = store, catalogue, clips
        self._idle_revision, self._next_look = -1, 0.0

    def next_job(self) -> StoredJob | None:
        """The running job, or else the oldest that can start, which is marked as running. Raises Unavailable."""
        revision = self._store.revision
        if revision == self._idle_revision and time.monotonic() < self._next_look:
            return None
        for job in sorted(self._store.active(), key=lambda job: job.state != "running"):
            with suppress(NotFound):  # it has been deleted meanwhile
                if job.state == "queued" and self._must_wait(job):
                    continue
                if not self._clips.has_room(job.order):
                    raise DiskFull
                if (started := self._store.change(job.id, StoredJob.starting)).state == "running":
                    return started
        self._idle_revision, self._next_look = revision, time.monotonic() + _LOOK_SECONDS
        return None

    def _must_wait(self, job: StoredJob) -> bool:
        reason = self._catalogue.lacks(job.order)
        if reason and reason != job.error:
            log.warning("%s stays queued: %s", job.id, reason)
            self._store.change(job.id, partial(StoredJob.held, reason=reason))
        return bool(reason)
