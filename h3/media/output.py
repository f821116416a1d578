"""Writing a file so that it is either whole or not there."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from h3.core.paths import typed_path
from h3.errors import InputError
from h3.media.files import printable


def check_output(path: str | os.PathLike[str]) -> None:
    """Raise InputError unless a file can be written at `path`. Makes its folder if that is missing."""
    _claim(path)[1].unlink()


def check_mp4(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """As `check_output`, for a clip that is to be made from the files `inputs`."""
    check_output(path)
    target, name = typed_path(path), printable(os.fspath(path))
    if target.exists() and any(file.exists() and target.samefile(file) for file in inputs):
        raise InputError(f"The clip would replace its own input, {name}. Give it another name.")
    if target.suffix.lower() != ".mp4":
        raise InputError(f"Cannot write {name}: a clip is an MP4, so its name must end in .mp4.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty hidden file beside `path`. It takes that name if the block succeeds, and is removed if not."""
    target, partial = _claim(path)
    try:
        yield partial
        _sync(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can sync a folder
        _sync(target.parent)


def _claim(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    text = os.fspath(path)
    try:
        target = Path(os.path.realpath(typed_path(text)))
        with suppress(FileNotFoundError):
            target.stat()  # raises for a name that is too long, or a folder that is a file
        if target.is_dir() or text.endswith(("/", os.sep)):
            cause = "it is a folder; give a file's name"
        elif target.exists() and not target.is_file():
            cause = "it is a pipe or a device, not a file"
        elif target.exists() and not os.access(target, os.W_OK):
            cause = "the file is read-only"
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                target.stat()  # only now can the name itself be judged
            partial = target.with_name(f".h3-{secrets.token_hex(6)}.part")
            partial.touch(exist_ok=False)
            return target, partial
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
    except ValueError:
        cause = "it is not a file's path"
    raise InputError(f"Cannot write {printable(text)}: {cause}.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
