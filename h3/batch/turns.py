"""One job's turn on one replica: check it again, make its clip by the shortest way, and note the result."""

import errno
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import torch

from h3.batch.checking import JobChecker
from h3.batch.clip_folder import stamp
from h3.batch.history import History, answers, without
from h3.batch.manifest import Entry, Manifest
from h3.batch.named_jobs import BatchJob
from h3.changes import Edit
from h3.clip import Clip
from h3.config.presets import load_settings
from h3.errors import DecodeError, H3Error, InputError, one_line
from h3.events import Progress
from h3.latents import Latents, free_latents_name
from h3.request import draw_seed
from h3.stages.destination import keep_beside

log = logging.getLogger(__name__)

OnProgress = Callable[[Progress], None] | None
Watch = Callable[[], AbstractContextManager[OnProgress]]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Turns:
    """Every rank of the replica calls `take`. The first alone touches the folder."""

    checker: JobChecker
    manifest: Manifest
    report: Callable[[Entry], None]
    watch: Watch
    keep_latents: bool

    def take(self, job: BatchJob, spare: Entry | None) -> bool:
        """Whether a clip was made. An H3Error means that the folder cannot be written, so no job should follow."""
        world, folder, start = self.checker.pipeline.world, self.checker.folder, time.perf_counter()
        leads = world.rank == 0
        entry, latents = world.share(self._begin(job, spare) if leads else None)
        if entry["state"] != "running":
            return False
        fault = None
        try:
            with self._watched(entry) as on_progress:
                clip = self._make(job, entry, latents, on_progress)
            stages = {stage: round(seconds, 3) for stage, seconds in clip.timings.items()}
            entry |= {"state": "done", "warnings": clip.warnings, "stages": stages}
        except (H3Error, OSError, torch.OutOfMemoryError) as error:
            if world.size > 1 and not isinstance(error, H3Error):
                raise
            entry |= {"state": "failed", "error": str(error) if isinstance(error, H3Error) else one_line(error)}
            fault = error
        if leads:
            entry |= {"finished": _now(), "seconds": round(time.perf_counter() - start, 3)}
            self._end(job, entry, latents, fault)
            if _disk_is_full(fault):
                raise _stopped(folder.path, fault)
        return fault is None

    def _make(self, job: BatchJob, entry: Entry, latents: Latents | None, on_progress: OnProgress) -> Clip:
        """The one place where a job becomes calls of the pipeline."""
        assert job.request
        pipeline, output = self.checker.pipeline, self.checker.folder.clip(job.id)
        usual = pipeline.settings
        pipeline.settings = load_settings(usual, **job.overrides)
        try:
            if latents:
                return pipeline.decode(latents, output=output, on_progress=on_progress, keep=True)
            order, keep = job.request.replace(seed=entry["seed"]), self.keep_latents or job.is_changed
            return pipeline.run(order, output=output, on_progress=on_progress, keep_latents=keep)
        finally:
            pipeline.settings = usual

    def _begin(self, job: BatchJob, spare: Entry | None) -> tuple[Entry, Latents | None]:
        """The job's entry, which is `running` if there is a clip to make, and any latents to make it from."""
        folder = self.checker.folder
        with writing(folder.path):
            verdict = self.checker(job, self.manifest.entries[job.id])  # its files may have changed while it waited
            if verdict.entry["state"] != "pending":
                self.manifest.put(verdict.entry)
                if verdict.entry["state"] == "failed":
                    self.report(verdict.entry)
                return verdict.entry, None
            folder.keep(job.id)
            past = History.of(verdict.entry)
            others = tuple(each for each in folder.left_of(past).attempts if not answers(each, verdict.digests))
            running = without(verdict.entry, "earlier") | History(past.clips, others).carried
            running |= {"state": "running", "replica": self.checker.pipeline.world.replica, "started": _now()}

            def continuing(earlier: Entry) -> Entry:
                """What that run made may come from another release's presets, so its own digests describe it."""
                digests = list(dict.fromkeys([*earlier["digests"], verdict.digests[0]]))
                return {"digests": digests} | {key: earlier[key] for key in ("seed", "recipe") if key in earlier}

            if spare and answers(spare, verdict.digests):
                self.manifest.put(running | continuing(spare))
                if folder.restore(spare, job.id):
                    entry = spare | job.entry | continuing(spare) | stamp(folder.clip(job.id))
                    self.manifest.put(entry := folder.finished(entry, past))
                    log.info("%s is the clip that was made earlier as %s", folder.clip(job.id), spare["id"])
                    return entry, None
            attempt = past.attempt_at(verdict.digests)
            latents = folder.latents(attempt)
            # What an edit leaves as it was comes from its source, and a decode of the latents would only be near it.
            if latents and (isinstance(job.request, Edit) or latents.record.source_pixels):
                (folder.path / attempt["latents"]).unlink()
                latents = None
            if latents:
                running |= continuing(attempt) | {"latents": attempt["latents"]}
            else:  # all that a rerun needs is noted now, because a kill gives no later chance
                seed = draw_seed() if running["seed"] is None else running["seed"]
                running |= {"seed": seed, "latents": free_latents_name(folder.clip(job.id)).name}
            self.manifest.put(running)
            return running, latents

    def _end(self, job: BatchJob, entry: Entry, resumed: Latents | None, fault: Exception | None) -> None:
        folder = self.checker.folder
        output, latents = folder.clip(entry["id"]), folder.path / entry["latents"]
        try:
            with writing(folder.path):
                if resumed and fault is None and (self.keep_latents or job.is_changed):
                    keep_beside(resumed, output, latents)
                elif resumed and (fault is None or isinstance(fault, DecodeError)):
                    latents.unlink(missing_ok=True)  # a failed decode has kept a copy of its own
                if isinstance(fault, DecodeError):
                    beside = fault.latents.parent == output.parent
                    entry["latents"] = fault.latents.name if beside else str(fault.latents.absolute())
                if fault is None:
                    entry = folder.finished(entry | stamp(output), History.of(entry | {"state": "running"}))
                self.manifest.put(entry)
        finally:
            self.report(entry)

    @contextmanager
    def _watched(self, entry: Entry) -> Iterator[OnProgress]:
        """Sampling takes minutes. A file that turns up under the clip's name meanwhile must not be replaced."""
        if self.checker.pipeline.world.rank:
            yield None
            return
        output = self.checker.folder.clip(entry["id"])
        checked = _status(output)
        with self.watch() as show:

            def on_progress(progress: Progress) -> None:
                if progress.stage == "decode":
                    if _status(output) not in (None, checked):
                        raise InputError(f"something else has written {output} meanwhile")
                    self.checker.folder.remove_latents_like(entry)
                if show:
                    show(progress)

            yield on_progress


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Without its manifest and its copies of replaced clips, a batch cannot safely go on."""
    try:
        yield
    except (OSError, InputError) as error:
        raise _stopped(folder, error) from error


def _stopped(folder: Path, error: BaseException | None) -> H3Error:
    if error is None or _disk_is_full(error):
        return H3Error(f"The batch has stopped: the disk that holds {folder} is full. Make room, and run it again.")
    return H3Error(f"The batch has stopped: {one_line(error)}")


def _disk_is_full(error: BaseException | None) -> bool:
    while error and getattr(error, "errno", None) not in _NO_ROOM:
        error = error.__cause__ or error.__context__
    return error is not None


def _status(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
