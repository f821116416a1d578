"""Takes in other formats. Each is made on a thread of its own, and the last few are kept in the cache."""

import errno
import logging
import secrets
import shutil
import threading
import zipfile
from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from h3.errors import H3Error, InputError, one_line
from h3.media import open_export, open_footage
from h3.record import Record
from h3.serve.change_sources import ChangeSources, link
from h3.serve.http_refusals import DiskFull, QueueFull
from h3.serve.rank_messages import News, ProgressNews
from h3.serve.stored_job import TakeId

log = logging.getLogger(__name__)

ExportFormat = Literal["mov", "wav", "gif", "webp", "zip"]
Decode = Callable[[Path, str, bool, Callable[[News], None]], None]  # latents, a target, `lossless`, and a listener

_KEPT = 8  # exports, finished or not


@dataclass
class Export:
    file: Path
    from_latents: bool
    status: Literal["queued", "in_progress", "completed", "failed"] = "queued"
    share: float = 0.0
    error: H3Error | None = None

    @property
    def active(self) -> bool:
        return self.status in ("queued", "in_progress")

    def advance(self, share: float) -> None:
        self.status, self.share = "in_progress", share


class Exports:
    def __init__(self, folder: Path, sources: ChangeSources, decode: Decode) -> None:
        self._folder, self._sources, self._decode = folder, sources, decode
        self._known: dict[tuple[TakeId, str, bool, bool], Export] = {}  # the least recently used first
        self._lock = threading.Lock()

    def start(self, take: TakeId, kind: str, *, lossless: bool = False, quick: bool = False) -> Export:
        """Returns at once, and the same Export each time. A failed one is returned once, and then tried again.

        Latents are decoded by the ranks, after the take in hand. With `quick`, the MP4's own frames are used.
        """
        if kind not in get_args(ExportFormat):
            raise InputError(f"format: expected one of {', '.join(get_args(ExportFormat))}, not {kind!r:.40}.")
        if lossless and kind == "gif":
            raise InputError("A GIF cannot be lossless. Use mov, webp or zip.")
        video, latents = self._sources.files_of(take)
        key = take, kind, lossless, quick
        with self._lock:
            if not (export := self._known.pop(key, None)):
                self._make_room()
                # Where part of the picture came from another video, the latents only approximate it.
                best = latents if latents and not quick and not Record.read(video).source_pixels else video
                export = Export(self._folder / secrets.token_hex(8) / f"clip.{kind}", best != video)
                export.file.parent.mkdir(parents=True)
                link(best, source := export.file.with_name(best.name))  # the take may be deleted meanwhile
                threading.Thread(target=self._make, args=(export, source, lossless), daemon=True).start()
            if export.status != "failed":
                self._known[key] = export
            return export

    def forget(self, job_id: str, takes: Set[int]) -> None:
        with self._lock:
            for key in [key for key in self._known if key[0].job_id == job_id and key[0].take in takes]:
                self._drop(key)

    def _make_room(self) -> None:
        if len(self._known) >= _KEPT:
            if not (ended := [key for key, export in self._known.items() if not export.active]):
                raise QueueFull(f"{_KEPT} exports are being made already.")
            self._drop(ended[0])

    def _drop(self, key: tuple[TakeId, str, bool, bool]) -> None:
        if not (export := self._known.pop(key)).active:  # else `_make` sees that it is unwanted
            shutil.rmtree(export.file.parent, ignore_errors=True)

    def _make(self, export: Export, source: Path, lossless: bool) -> None:
        def on_news(news: News) -> None:
            if isinstance(news, ProgressNews) and news.progress.stage == "decode":
                export.advance(news.progress.done / news.progress.total)

        pictures = export.file.with_name("frames") if export.file.suffix == ".zip" else None
        try:
            if export.from_latents:
                self._decode(source, str(pictures or export.file), lossless, on_news)
            else:
                _convert(source, pictures or export.file, lossless, export.advance)
            if pictures:
                _zip(pictures, export.file)
            source.unlink()
        except Exception as error:
            log.error("An export failed: %s", one_line(error), exc_info=not isinstance(error, H3Error | OSError))
            cause = one_line(error).replace(str(export.file), export.file.name)
            full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            export.error = DiskFull() if full else (InputError if isinstance(error, InputError) else H3Error)(cause)
        with self._lock:
            if export.error or not any(known is export for known in self._known.values()):
                export.error = export.error or InputError("The take was deleted.")
                shutil.rmtree(export.file.parent, ignore_errors=True)
            export.status = "failed" if export.error else "completed"


def _convert(video: Path, target: Path, lossless: bool, advance: Callable[[float], None]) -> None:
    advance(0)
    footage, record, done = open_footage(video), Record.read(video), 0
    clip: dict[str, Any] = {"width": record.width, "height": record.height, "frames": footage.frames}
    if rate := footage.sample_rate:
        clip |= {"audio": footage.sound(rate), "sample_rate": rate}
    with open_export(target, record=record.to_json(), lossless=lossless, **clip) as writer:
        for run in footage.read():
            writer.write(run)
            advance((done := done + len(run)) / footage.frames)


def _zip(folder: Path, target: Path) -> None:
    with zipfile.ZipFile(target, "w") as archive:  # not compressed: PNGs already are
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name)
            file.unlink()
    folder.rmdir()
