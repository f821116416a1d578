"""Latents on the server's disk, held within a budget: those of takes, and the windows of stories and extensions.

Losing one loses no clip. A take without latents is encoded again from its MP4, and a window is sampled again.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from h3.serve.clips import EXTENSION, LATENTS, Clips
from h3.serve.serve_options import ServeOptions
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob

_PLAIN, _FAVOURITE, _NEEDED = range(3)  # the lower goes first, and the last never does


@dataclass
class _KeptFile:
    size: int
    last_used: float
    names: list[Path] = field(default_factory=list)  # a queued job's link to its source is a second name


class LatentBudget:
    def __init__(self, options: ServeOptions, store: Store, clips: Clips, sources: Path) -> None:
        self._store, self._clips, self._sources, self._windows = store, clips, sources, options.windows
        self.budget_bytes = int(options.max_latents_gb * 2**30)
        self.used_bytes = 0  # as of the last `trim`
        self.lock = threading.Lock()  # nothing is removed while it is held
        for partial in self._windows.glob(".h3-*.part"):  # left by a killed rank
            partial.unlink()

    def report(self) -> dict[str, int]:
        return {"used_bytes": self.used_bytes, "budget_bytes": self.budget_bytes}

    def touch(self, job_id: str, take: int) -> None:
        with suppress(OSError):
            os.utime(self._clips.latents(job_id, take))

    def trim(self) -> None:
        """Remove the least recently used until the rest fit. What jobs in the queue need may exceed the budget."""
        with self.lock:
            files = self._files()
            used = sum(file.size for file in files)
            if used > self.budget_bytes:
                filming = any(job.order.kind == "story" for job in self._store.active())
                ranked = [(max(self._worth(name, filming) for name in file.names), file) for file in files]
                for worth, file in sorted(ranked, key=lambda pair: (pair[0], pair[1].last_used)):
                    if used <= self.budget_bytes or worth == _NEEDED:
                        break
                    with suppress(OSError):  # Windows keeps a file that is being read
                        for name in file.names:
                            name.unlink(missing_ok=True)
                        used -= file.size
            self.used_bytes = used

    def _files(self) -> list[_KeptFile]:
        files: dict[tuple[int, int], _KeptFile] = {}
        for name in self._names():
            with suppress(OSError):
                status = name.stat()
                # A rank reads a story's windows without a word to the server, so the time of access counts too.
                last_used = max(status.st_mtime, status.st_atime if name.parent == self._windows else 0)
                file = files.setdefault((status.st_dev, status.st_ino), _KeptFile(status.st_size, last_used))
                file.names.append(name)
        return list(files.values())

    def _names(self) -> Iterator[Path]:
        yield from self._windows.glob("[0-9a-f]" * 24 + LATENTS)
        yield from self._sources.glob(f"video_*{LATENTS}")
        for folder, _, names in os.walk(self._clips.folder):
            yield from (Path(folder, name) for name in names if name.endswith(LATENTS))

    def _worth(self, name: Path, filming: bool) -> int:
        if name.parent == self._windows:  # only a rank can tell which windows a story will use
            return _NEEDED if filming else _PLAIN
        if name.parent == self._sources:
            return _needed_if_active(self._store.find(name.name.removesuffix(LATENTS)))
        if (job := self._store.find(name.relative_to(self._clips.folder).parts[0])) is None:
            return _NEEDED  # not this store's to remove
        if name.parent.suffix == EXTENSION:
            return _needed_if_active(job)
        for take in job.done:
            if name == self._clips.latents(job.id, take.number):
                return _FAVOURITE if take.favourite else _PLAIN
        return _NEEDED  # of the take in hand, or all that a failed decode has left


def _needed_if_active(job: StoredJob | None) -> int:
    return _NEEDED if job and job.active else _PLAIN
