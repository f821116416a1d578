"""The video that an edit, an extension or an upscale starts from: a take, or an upload.

A queued job has links of its own to its take's files, so deleting the take costs the job nothing.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from h3.editing.take_facts import TakeFacts
from h3.errors import InputError
from h3.media import open_footage
from h3.record import Record
from h3.serve.catalogue import Catalogue
from h3.serve.clips import LATENTS, Clips
from h3.serve.http_refusals import NotFound
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, TakeId
from h3.serve.titles import download_name
from h3.serve.trusted_record import RecordFilter
from h3.serve.uploads import Uploads


@dataclass(frozen=True)
class OpenedSource:
    video: Path
    latents: Path | None
    facts: TakeFacts  # with a trusted record, if the video has one
    warnings: list[str]


def link(file: Path, name: Path) -> None:
    """A second name for a file; or a copy, on a file system that has no hard links."""
    try:
        os.link(file, name)
    except OSError:
        shutil.copyfile(file, name)


class ChangeSources:
    def __init__(self, folder: Path, store: Store, clips: Clips, catalogue: Catalogue, uploads: Uploads) -> None:
        self.folder, self._store, self._clips = folder, store, clips
        self._catalogue, self._uploads = catalogue, uploads
        self._records = RecordFilter(catalogue, uploads)
        self._footage = lru_cache(8)(open_footage)  # it decodes every frame, and an upload never changes
        folder.mkdir(exist_ok=True)

    def open(self, source: TakeId | str, *, extending: bool) -> OpenedSource:
        """A finished take, or an upload's URI."""
        if isinstance(source, str):
            return self._of_upload(self._uploads.path(source), extending)
        job = self._store.get(source.job_id)
        name = download_name(job.order.request["prompt"], job.take(source.take).seed)
        return self._of_take(*self.files_of(source), name, extending)

    def of_job(self, job: StoredJob) -> OpenedSource:
        extending = job.order.kind == "extend"
        if job.order.made_from is None:
            return self.open(job.order.details["video"], extending=extending)
        video, latents = self._held(job.id)
        return self._of_take(video, latents if latents.is_file() else None, "The source", extending)

    def files_of(self, take: TakeId) -> tuple[Path, Path | None]:
        """A finished take's MP4, and its latents if they are kept and this model made them."""
        job = self._store.get(take.job_id)
        job.take(take.take)
        video, latents = self._clips.file(job.id, take.take), self._clips.latents(job.id, take.take)
        if not video.is_file():
            raise NotFound(f"The file of {job.id} has been removed from the server's disk.")
        return video, latents if latents.is_file() and job.order.model == self._catalogue.model else None

    def hold(self, job_id: str, take: TakeId) -> None:
        for file, name in zip(self.files_of(take), self._held(job_id), strict=True):
            if file:
                link(file, name)

    def release(self, job_id: str) -> None:
        """Unless the job may yet run: one that was cancelled, or failed, can be queued again."""
        if not ((job := self._store.find(job_id)) and (job.unmade or job.cancelled_takes)):
            for path in self._held(job_id):
                with suppress(OSError):
                    path.unlink()

    def job_ids(self) -> set[str]:
        return {path.name.partition(".")[0] for path in self.folder.glob("video_*")}

    def _held(self, job_id: str) -> tuple[Path, Path]:
        return self.folder / f"{job_id}.mp4", self.folder / f"{job_id}{LATENTS}"

    def _of_take(self, video: Path, latents: Path | None, name: str, extending: bool) -> OpenedSource:
        record = self._records.trusted(Record.read(video))
        facts = replace(TakeFacts.of_record(record), name=name)
        if not latents or (extending and facts.sampled.lead + facts.frames < facts.sampled.frames):
            facts = facts.padded(self._catalogue.geometry, extending)  # it will be encoded again
        return OpenedSource(video, latents, facts, [])

    def _of_upload(self, video: Path, extending: bool) -> OpenedSource:
        if video.suffix.lower() == ".safetensors":  # a rank would take it for latents
            raise InputError(f"{video.name}: a video's name cannot end in .safetensors.")
        footage = self._footage(video)
        facts = TakeFacts.of_footage(footage, self._catalogue.geometry, pad_start=extending)
        if facts.record:
            record = self._records.trusted(facts.record)
            if record.frames != facts.frames:  # it has been trimmed since, so the times of its guides do not hold
                record.request.pop("seconds", None)
            facts = replace(facts, record=record.framed(facts.size, facts.frames, facts.sampled))
        return OpenedSource(video, None, facts, [f"{facts.name}: {line}" for line in footage.warnings])
