"""Results that are slow to make again, kept between runs. Any of its files may be deleted or damaged at any time."""

import hashlib
import math
import os
import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from h3.errors import InputError

_USUAL_GIB = "4"
_LARGEST_SHARE = 1 / 8  # of the limit, for one entry


@dataclass(frozen=True)
class DiskCache:
    """A key is any values whose `repr` says all about them. Past the limit, the entries used longest ago go."""

    folder: Path
    limit: int  # bytes
    prefix: tuple[object, ...] = ()  # of every key

    @classmethod
    def usual(cls) -> Self:
        typed = os.environ.get("H3_CACHE_GIB") or _USUAL_GIB
        with suppress(ValueError):
            if 0 <= (gib := float(typed)) < math.inf:
                home = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
                return cls(home / "h3" / "results", int(gib * 2**30))
        raise InputError(f"H3_CACHE_GIB must be a number of GiB, or 0 for no cache, not {typed!r:.40}.")

    def under(self, *key: object) -> Self:
        return replace(self, prefix=(*self.prefix, *key))

    def takes(self, nbytes: int) -> bool:
        return 0 < nbytes <= _LARGEST_SHARE * self.limit

    def get(self, *key: object) -> bytes | None:
        if not self.limit:
            return None
        path = self._path(key)
        with suppress(OSError), path.open("rb", buffering=0) as file:
            checksum, data = file.read(4), file.read()
            if checksum == _checksum(path, data):
                with suppress(OSError):
                    os.utime(path)
                return data
        return None

    def put(self, data: bytes, *key: object) -> None:
        """A full disk or a read-only home fails nothing."""
        if not self.takes(len(data)):
            return
        path, partial = self._path(key), self.folder / f"{secrets.token_hex(8)}.partial"
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._trim(self.limit - len(data) - 4)
            try:
                with partial.open("wb") as file:
                    file.writelines([_checksum(path, data), data])
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _trim(self, room: int) -> None:
        for _, size, path in sorted(_listing(self.folder.iterdir()), reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)

    def _path(self, key: tuple[object, ...]) -> Path:
        return self.folder / hashlib.sha256(ascii((*self.prefix, *key)).encode()).hexdigest()


def file_stamps(paths: Iterable[Path]) -> list[tuple[int, int, Path]]:
    """For a key: it changes whenever one of the files does."""
    return _listing(sorted(path.resolve() for path in paths))


def _listing(paths: Iterable[Path]) -> list[tuple[int, int, Path]]:
    found = []
    for path in paths:
        with suppress(FileNotFoundError):  # another process may be trimming too
            status = path.stat()
            found.append((status.st_mtime_ns, status.st_size, path))
    return found


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(4)
