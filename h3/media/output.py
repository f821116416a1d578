"""Writing a file, or a folder of files, so that it is either whole or not there."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from h3.core.paths import name_fault, typed_path
from h3.errors import InputError
from h3.media.files import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_IN_USE = (5, 32)  # Windows' codes for a file that it will not rename or replace, because a program has it open
_PATIENCE = 3  # seconds to wait for such a program. A virus scanner or an indexer soon lets go


def check_output(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """Raise InputError unless a file can be written at `path` and is none of `inputs`. Makes its folder if need be."""
    target, partial = _claim_file(path)
    partial.unlink()
    if target.exists():
        with _refusing(path):
            _require_closed(target)
    if target.exists() and any(file.exists() and target.samefile(file) for file in map(typed_path, inputs)):
        raise InputError(f"The clip would replace its own input, {printable(os.fspath(path))}. Give it another name.")


def check_mp4(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """As `check_output`, for an MP4."""
    check_output(path, inputs)
    if typed_path(path).suffix.lower() != ".mp4":
        raise InputError(f"Cannot write {printable(os.fspath(path))}: a clip is an MP4, so its name must end in .mp4.")


def check_folder(path: str | os.PathLike[str]) -> None:
    """Raise InputError unless `path` is an empty folder that can be written in, or can be made as one."""
    _claim_folder(path)[1].rmdir()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty hidden file beside `path`. It takes that name if the block succeeds, and is removed if not."""
    target, partial = _claim_file(path)
    try:
        with _reported_as(path, partial):
            yield partial
            _sync(partial)
            with suppress(OSError):  # there may be no older file, and not every file system has modes
                shutil.copymode(target, partial)
            _patiently(partial.replace, target)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can sync a folder
        _sync(target.parent)


@contextmanager
def filling(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty hidden folder. Its files become those of `path` if the block succeeds, and are removed if not."""
    target, partial = _claim_folder(path)
    try:
        with _reported_as(path, partial):
            yield partial
            files = sorted(partial.iterdir())
            for file in files:
                _sync(file)
            with _refusing(path):
                _require_empty(target)  # again: something else may have written there meanwhile
            if target.exists():  # it may be a mount point or a shell's working folder, so it must stay the same one
                for file in files:
                    _patiently(file.rename, target / file.name)
            else:
                _patiently(partial.rename, target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _claim_file(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Where `path` leads, and a new hidden file beside it."""
    with _refusing(path):
        target = _resolved(path)
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OSError("it is a folder; give a file's name")
        if target.exists() and not target.is_file():
            raise OSError("it is a pipe or a device, not a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError("the file is read-only")
        partial = _hidden_beside(target)
        # What replaces a private file is private while it is written, too.
        partial.touch(target.stat().st_mode & 0o666 | 0o600 if target.exists() else 0o666, exist_ok=False)
        return target, partial


def _claim_folder(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Where `path` leads, and a new hidden folder on the same file system."""
    with _refusing(path):
        target = _resolved(path)
        _require_empty(target)
        partial = _hidden_beside(target / "frames" if target.exists() else target)
        partial.mkdir()
        return target, partial


def _require_closed(file: Path) -> None:
    """Find out now, and not after sampling, that a player still has the last clip open."""
    try:
        _patiently(file.rename, file)  # changes nothing
    except OSError as error:
        if getattr(error, "winerror", None) in _IN_USE:
            raise OSError("another program has it open; close that, or give another name") from None


def _patiently(rename: Callable[[Path], object], target: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            rename(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _require_empty(folder: Path) -> None:
    if folder.is_file():
        raise OSError("it is a file, not a folder")
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise OSError("the folder already holds files; give a new or an empty one")


def _resolved(path: str | os.PathLike[str]) -> Path:
    if (name := typed_path(path).name) != ".." and (fault := name_fault(name)):
        raise OSError(fault)
    target = Path(os.path.realpath(typed_path(path)))
    with suppress(FileNotFoundError):
        target.stat()  # raises for a name that is too long, or a folder that is a file
    return target


def _hidden_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.stat()  # a name that is too long only shows once its folder exists
    return target.with_name(f".h3-{secrets.token_hex(6)}.part")


@contextmanager
def _refusing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = (
            (error.strerror or "").lower() or str(error) if isinstance(error, OSError) else "it is not a file's path"
        )
        raise InputError(f"Cannot write {printable(os.fspath(path))}: {cause}.") from None


@contextmanager
def _reported_as(path: str | os.PathLike[str], partial: Path) -> Iterator[None]:
    """A failed write names the path that the user gave, not the hidden one."""
    try:
        yield
    except OSError as error:
        if partial.name in str(error.filename) or (error.filename is None and error.errno in _NO_ROOM):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
