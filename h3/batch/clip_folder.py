"""The output folder's files. A clip is known by its bytes, and is copied aside before another takes its name."""

import filecmp
import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from h3.batch.digest import recipe_of
from h3.batch.history import History, without
from h3.batch.manifest import Entry
from h3.errors import InputError
from h3.latents import Latents, free_latents_name, latents_of
from h3.media.output import replacing
from h3.record import Record

REPLACED = "replaced"


@dataclass(frozen=True)
class ClipFolder:
    path: Path

    def clip(self, name: str) -> Path:
        return self.path / f"{name}.mp4"

    def kept(self, clip: Entry) -> Path:
        """Where a finished clip is once it has been replaced."""
        return self.path / REPLACED / f"{clip['id']}.{clip['sha256'][:8]}.mp4"

    def keep(self, name: str) -> None:
        """Copy the job's MP4 aside, with its latents. Until a whole new clip replaces it, it is in both places."""
        if not (source := self.clip(name)).exists():
            return
        first = self.kept({"id": name} | stamp(source))
        names = (first if number == 1 else first.with_suffix(f".{number}.mp4") for number in count(1))
        _copy(source, next(path for path in names if not os.path.lexists(path) or filecmp.cmp(source, path, False)))

    def restore(self, clip: Entry, name: str) -> bool:
        """Copy a finished clip to a job's name. False if it is gone."""
        # Another replica may be replacing it. That one copies it aside first, so this order cannot miss it.
        for source in (self.clip(clip["id"]), self.kept(clip)):
            with suppress(FileNotFoundError, _OtherBytes):
                _copy(source, self.clip(name), clip["sha256"])
                return True
        return False

    def has(self, clip: Entry) -> bool:
        return "sha256" in clip and any(holds(path, clip) for path in (self.clip(clip["id"]), self.kept(clip)))

    def latents(self, attempt: Entry) -> Latents | None:
        """None if the attempt left none, or the file is damaged, or is another clip's by now."""
        with suppress(KeyError, InputError):
            latents = Latents.load(self.path / attempt["latents"])
            if made_by(attempt, latents.record):
                return latents
        return None

    def remove_latents_like(self, run: Entry) -> None:
        """An earlier attempt's, from other contents of the same files. By their record they would pass for `run`'s."""
        for attempt in History.of(run).attempts:
            alike = all(attempt.get(key) == run.get(key) for key in ("recipe", "seed"))
            if alike and attempt.get("latents") != run["latents"] and self.latents(attempt):
                (self.path / attempt["latents"]).unlink()

    def left_of(self, past: History) -> History:
        """Less the clips that were not kept, and the attempts that left no latents."""
        clips = (clip for clip in past.clips if "sha256" in clip and os.path.lexists(self.kept(clip)))
        attempts = (
            each for each in past.attempts if "latents" in each and os.path.lexists(self.path / each["latents"])
        )
        return History(tuple(clips), tuple(attempts))

    def finished(self, clip: Entry, past: History) -> Entry:
        """The entry of a job whose clip stands under its name."""
        rest = past.after(clip)
        return without(clip, "earlier", "latents", "error", "replaces") | (
            self.left_of(History(rest.clips[1:], rest.attempts)).carried
        )

    def remove_partial_files(self) -> None:
        for folder in (self.path, self.path / REPLACED):
            for partial in folder.glob(".h3-*.part"):
                partial.unlink(missing_ok=True)


def stamp(file: Path) -> Entry:
    """The keys by which `holds` will know it."""
    status = file.stat()
    return {"bytes": status.st_size, "modified": status.st_mtime_ns, "sha256": _sha256(file)}


def holds(file: Path, clip: Entry) -> bool:
    """The file is read only if its time has changed. Format 1 recorded the size alone."""
    try:
        status = file.stat()
        if status.st_size != clip.get("bytes"):
            return False
        return "sha256" not in clip or status.st_mtime_ns == clip.get("modified") or _sha256(file) == clip["sha256"]
    except OSError:
        return False


def made_by(entry: Entry, record: Record) -> bool:
    """Whether the record is the one that the entry's run would write."""
    return (entry.get("recipe"), entry.get("seed")) == (recipe_of(record), record.request.get("seed"))


class _OtherBytes(Exception):
    """A copy is not of the clip that was wanted."""


def _copy(source: Path, target: Path, sha256: str | None = None) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
        if sha256 and _sha256(partial) != sha256:
            raise _OtherBytes
        with suppress(OSError):  # not every file system has modes
            partial.chmod(source.stat().st_mode | 0o200)
    if (latents := latents_of(source)) and not latents_of(target):
        with replacing(free_latents_name(target)) as partial:
            shutil.copyfile(latents, partial)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
