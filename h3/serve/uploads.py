"""Clients' media, kept by content. A job only ever reads files from here."""

import hashlib
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from h3.core.paths import allowed_name, name_fault
from h3.errors import InputError
from h3.media.files import blame
from h3.media.picture import TooManyPixels, open_picture
from h3.media.probe import probe
from h3.serve.http_refusals import TooLarge
from h3.serve.serve_options import MAX_INPUT_PIXELS

PREFIX = "upload:"
UNUSED_SECONDS = 24 * 3600  # an upload that no job uses is kept this long

_ARRIVING = ".h3-upload-"
_DIGEST = "[0-9a-f]{32}"
_NAME = re.compile(_DIGEST + r"/[^/\\\0\ud800-\udfff]{1,120}")


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(2**20), b"")


class Uploads:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self.absent = folder / "absent"  # is never made: a path in it stands for a file that the server lacks
        folder.mkdir(exist_ok=True)

    def add(self, content: Iterable[bytes], name: str) -> Path:
        """Keep a picture, a video or a sound. Anything else is refused, and leaves nothing behind."""
        name, digest = file_name(name), hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=_ARRIVING) as scratch:
            with (arriving := Path(scratch, name)).open("wb") as file:
                for chunk in content:
                    digest.update(chunk)
                    file.write(chunk)
                    if file.tell() > self.max_bytes:
                        raise TooLarge(f"{name} is over the limit of {self.max_bytes // 2**20} MB.")
            with blame(name):
                _check(arriving)
            kept = self.folder / digest.hexdigest()[:32] / name
            kept.parent.mkdir(exist_ok=True)
            try:
                return arriving.replace(kept)
            except PermissionError:  # Windows cannot replace the same upload while a job reads it
                if not kept.is_file():
                    raise
                return kept

    def uri(self, path: Path) -> str:
        return PREFIX + path.relative_to(self.folder).as_posix()

    def path(self, uri: str) -> Path:
        name = uri.removeprefix(PREFIX)
        if not _NAME.fullmatch(name) or len(name.encode()) > 255 or not (path := self.folder / name).is_file():
            raise InputError(f"{name.rpartition('/')[2]!r:.130} is not among this server's uploads. Upload it again.")
        return path

    def describe(self, path: Path) -> dict[str, Any]:
        """OpenAI's file object, and what the file holds."""
        found, status = probe(path), path.stat()
        return {
            "id": self.uri(path),
            "object": "file",
            "filename": path.name,
            "bytes": status.st_size,
            "created_at": int(status.st_mtime),
            "kind": found.kind,
            "has_sound": found.has_sound,
            "seconds": found.seconds,
        }

    def sweep(self, used: set[str]) -> None:
        """Remove old uploads, apart from those whose URIs are in `used`. Whatever h3 did not put here stays."""
        digests = {uri.removeprefix(PREFIX).partition("/")[0] for uri in used}
        for folder in self.folder.iterdir():
            with suppress(OSError):
                if folder.name in digests or time.time() - folder.stat().st_mtime <= UNUSED_SECONDS:
                    continue
                if folder.name.startswith(_ARRIVING):
                    shutil.rmtree(folder)
                elif re.fullmatch(_DIGEST, folder.name):
                    for path in [path for path in folder.iterdir() if _digest(path) == folder.name]:
                        path.unlink()
                    folder.rmdir()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def file_name(name: str) -> str:
    """The client's own name, for messages, with nothing in it that a path or a header would act on."""
    name = re.sub('[<>:"|?*]', "_", re.split(r"[/\\]", name)[-1])  # Windows allows none of these
    name = "".join(c if c.isprintable() else "_" for c in name).strip().lstrip(".")
    name = name.encode()[-120:].decode(errors="ignore") or "file"
    return allowed_name(name[-119:]) if name_fault(name) else name


def _check(path: Path) -> None:
    over = f"is over the limit of {MAX_INPUT_PIXELS:,} pixels."
    try:
        with open_picture(path) as image:
            if image is not None and image.width * image.height > MAX_INPUT_PIXELS:
                raise InputError(f"{image.width}x{image.height} {over}")
    except TooManyPixels:
        raise InputError(f"the picture {over}") from None
    probe(path)
