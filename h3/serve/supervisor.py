"""The thread that keeps a group of ranks alive and feeds it the queue."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Set
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from h3.errors import Cancelled, H3Error, one_line
from h3.serve.catalogue import Catalogue
from h3.serve.clips import Clips
from h3.serve.http_refusals import NotFound, Unavailable
from h3.serve.job_queue import JobQueue
from h3.serve.live import Live
from h3.serve.rank_messages import Answer, Generated, GenerateTask, News, Started, StartTask, Task
from h3.serve.serve_options import MAX_TAKES, ServeOptions
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, Take
from h3.serve.tasks import perform
from h3.serve.worker_group import RanksLost, WorkerGroup

log = logging.getLogger(__name__)

_START_SECONDS = 600
_RETRY_SECONDS = 0.25  # between tries at a write to the store
_LONGEST_PAUSE = 60  # seconds between tries at starting the ranks


class _Stopping(Exception):
    """The server is shutting down."""


@dataclass(frozen=True)
class Health:
    ready: bool
    machine: str = ""
    memory: int | None = None  # bytes on one card
    problem: str | None = None  # why the last try at starting the ranks failed
    paused: str | None = None  # why the queue waits, though the ranks are ready


class Supervisor:
    """`health` and `live` are replaced whole, so any thread may read them."""

    def __init__(
        self,
        options: ServeOptions,
        catalogue: Catalogue,
        store: Store,
        clips: Clips,
        task_for: Callable[[StoredJob, int], GenerateTask],
        after_take: Callable[[str], None],
    ) -> None:
        """`after_take` is given the job's id, however the take ended."""
        self._task_for, self._after_take = task_for, after_take
        self._options, self._catalogue, self._store, self._clips = options, catalogue, store, clips
        self._queue = JobQueue(store, catalogue, clips)
        self.health = Health(ready=False)
        self.live: Live | None = None
        self._errands: queue.Queue[tuple[Task, Callable[[News], None], Future[Answer]]] = queue.Queue()
        self._stopping = threading.Event()
        self._decode_pace = 0.0  # seconds for each pixel

    def start(self, on_hopeless: Callable[[str], None]) -> None:
        """If the very first start fails, the options are at fault: `on_hopeless` gets the cause, and all ends."""
        self._thread = threading.Thread(target=self._run, args=(on_hopeless,), name="h3-supervisor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def errand(self, task: Task, on_news: Callable[[News], None] | None = None) -> Any:
        """Rank 0's answer to a task that is no job. It goes ahead of the queue, after the take in hand."""
        answer: Future[Answer] = Future()
        self._errands.put((task, on_news or _ignore, answer))
        while not self._stopping.is_set():
            try:
                return answer.result(timeout=0.5)
            except TimeoutError:
                if self.health.problem and answer.cancel():
                    raise H3Error(f"The workers cannot start: {self.health.problem}") from None
        raise H3Error("The server is shutting down.")

    def discard(self, job_id: str, takes: Set[int]) -> None:
        """Remove the files of deleted takes. One that the ranks are still making is left to `clean_up`."""
        live = self.live
        if live and live.job_id == job_id:
            self._clips.remove(job_id, takes - {live.take})
        else:
            self._clips.remove(job_id, takes)
            self._clips.tidy(job_id)

    def clean_up(self, job_id: str) -> None:
        job = self._store.find(job_id)
        self.discard(job_id, job.deleted_takes if job else set(range(MAX_TAKES)))

    def _run(self, on_hopeless: Callable[[str], None]) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            ranks = WorkerGroup(self._options.gpus)
            try:
                self._bring_up(ranks)
                self._work(ranks)
            except _Stopping:
                return
            except Exception as error:
                cause, was_ready = one_line(error), self.health.ready
                if not self.health.machine:
                    return on_hopeless(cause)
                log.error("Restarting the workers: %s", cause, exc_info=not isinstance(error, H3Error))
                pause = 0.0 if was_ready else min(2 * pause + 1, _LONGEST_PAUSE)
                self.health = Health(False, self.health.machine, self.health.memory, None if was_ready else cause)
            finally:
                ranks.stop()

    def _bring_up(self, ranks: WorkerGroup) -> None:
        ranks.start()
        start = StartTask(model=self._options.model, device=self._options.device, settings=self._catalogue.settings())
        first: Started = perform(ranks, start, stall=_START_SECONDS, wanted=self._check_stop, on_news=_ignore)[0]
        machine = first.card if ranks.size == 1 else f"{ranks.size} × {first.card}"
        self.health = Health(True, machine, first.memory)
        log.info("The workers are ready: %s", machine)

    def _work(self, ranks: WorkerGroup) -> None:
        self._insist(lambda: self._store.interrupt(crashed=True))
        while self._check_stop():
            ranks.receive()  # waits a tick, and raises if an idle rank has died
            self._run_errands(ranks)
            try:
                job = self._queue.next_job()
            except Unavailable as error:
                self._pause(str(error))
            else:
                self._pause(None)
                if job:
                    self._run_take(ranks, job)

    def _run_errands(self, ranks: WorkerGroup) -> None:
        while not self._errands.empty():
            task, on_news, answer = self._errands.get()
            if not answer.set_running_or_notify_cancel():
                continue
            try:
                stall = self._options.stall_seconds
                answer.set_result(perform(ranks, task, stall=stall, wanted=self._check_stop, on_news=on_news)[0])
            except H3Error as error:
                answer.set_exception(error)
                if isinstance(error, RanksLost):
                    raise

    def _run_take(self, ranks: WorkerGroup, job: StoredJob) -> None:
        number = job.unmade[0]
        try:
            take = self._make(ranks, job, number)
            self._record(job.id, lambda now: now.with_take(take))
        except Cancelled:
            pass  # whoever cancelled has said so in the store
        except _Stopping:
            ranks.stop()
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, H3Error) else one_line(error)
            log.error("%s failed: %s", job.id, cause)
            if self._clips.has_room(job.order):  # if not, the disk is to blame, and the take waits for room
                self._record(job.id, lambda now: now.ending("failed", cause) if now.wants(number) else now)
            self._record(job.id, lambda now: now.interrupted(crashed=False))
            if isinstance(error, RanksLost) or not isinstance(error, H3Error):
                ranks.stop()
                raise
        finally:
            self.live = None
            self.clean_up(job.id)
            self._after_take(job.id)

    def _record(self, job_id: str, change: Callable[[StoredJob], StoredJob]) -> None:
        with suppress(NotFound):  # it has been deleted meanwhile
            self._insist(lambda: self._store.change(job_id, change))

    def _insist(self, write: Callable[[], object]) -> None:
        """A locked store or a full disk holds the queue up, and costs no clip."""
        while True:
            try:
                write()
                return self._pause(None)
            except Unavailable as error:
                self._pause(str(error))
                self._stopping.wait(_RETRY_SECONDS)
                self._check_stop()

    def _pause(self, reason: str | None) -> None:
        if reason and reason != self.health.paused:
            log.warning("The queue waits: %s", reason)
        self.health = replace(self.health, paused=reason)

    def _make(self, ranks: WorkerGroup, job: StoredJob, take: int) -> Take:
        order, began = job.order, time.monotonic()
        pixels = order.width * order.height * order.frames

        def wanted() -> bool:
            now = self._store.find(job.id)
            return self._check_stop() and now is not None and now.wants(take)

        def on_news(news: News) -> None:
            self.live = self.live and self.live.after(news)

        self.live = Live(job.id, take, self._decode_pace * pixels)  # from here on, `discard` keeps off its files
        if not wanted():
            raise Cancelled
        task, stall = self._task_for(job, take), self._options.stall_seconds
        results: list[Generated] = perform(ranks, task, stall=stall, wanted=wanted, on_news=on_news)
        timings, peak = results[0].timings, max(result.peak_bytes or 0 for result in results)
        self._decode_pace = timings["decode"] / pixels
        seed, seconds, warnings = order.request["seed"] + take, time.monotonic() - began, results[0].warnings
        used = order.details.get("used", {}) | results[0].used
        return Take(seed, seconds, timings, peak or None, self.health.machine, warnings, take, time.time(), used=used)

    def _check_stop(self) -> bool:
        if self._stopping.is_set():
            raise _Stopping
        return True


def _ignore(news: News) -> None:
    """Starting and expanding have no progress to show."""
