"""Opening files that anyone may have made, and saying in one line what is wrong with them."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from h3.errors import InputError
from h3.media.container_headers import stated_bytes

Warn = Callable[[str], None]

MAX_VIDEO_PIXELS = 8192 * 8192
DAMAGED = "the file is cut off or damaged"

# Only formats that hold their own data. Playlists, concat lists and the like name other files and URLs.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,wtv,dv,ivf,yuv4mpegpipe,h264,hevc,m4v,mpegvideo,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,ac3,eac3,dts,amr,wv,ape,tta,tak,mpc,mpc8,dsf,voc"
)
_MISCOUNT = 72  # bytes; some writers count the header into the size that it states
_SIGNATURES = (b"ftyp", b"RIFF", b"\x1a\x45\xdf\xa3", b"OggS", b"fLaC", b"ID3", b"\x89PNG", b"\xff\xd8\xff", b"GIF8")


def printable(name: str | Path) -> str:
    """A name that fits in a one-line message, whatever bytes it holds."""
    text = str(name)
    return text if text.isprintable() else repr(text)


@contextmanager
def blame(name: str | Path) -> Iterator[None]:
    """Turn a failure to read something into an InputError that starts with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(name)}: {error}") from None
    except av.FFmpegError as error:
        raise InputError(f"{printable(name)}: {DAMAGED} ({error.strerror}).") from error
    except OSError as error:
        raise InputError(f"{printable(name)}: cannot be read ({error.strerror or error}).") from error


def open_file(path: Path) -> BinaryIO:
    """Open a regular file. The result carries no name, so that only the content decides what it is."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise InputError(f"there is no such file in {printable(path.parent.absolute())}.") from None
    if stat.S_ISDIR(status.st_mode):
        raise InputError("this is a folder, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("this is a pipe or a device. Save its content to a file.")
    if not status.st_size:
        raise InputError("the file is empty.")
    return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open a video or a sound. FFmpeg gets these bytes and no means to reach any others."""
    with open_file(path) as file:
        size, stated = os.fstat(file.fileno()).st_size, stated_bytes(file) or 0
        file.seek(0)
        head = file.read(12)
        try:
            container = av.open(
                _Untagged(file),
                "r",
                # PyAV's default, genpts, invents times that are out of order for B-frames in AVI.
                container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "none", "fflags": "-genpts"},
                options={"max_pixels": str(MAX_VIDEO_PIXELS)},
                metadata_errors="replace",
            )
        except (av.FFmpegError, OSError) as error:
            if head.startswith(_SIGNATURES) or head[4:].startswith(_SIGNATURES):
                raise InputError(f"{DAMAGED}.") from error
            raise InputError("this is not a picture, a video or a sound in a format that h3 reads.") from error
        with container:
            if max(stated - _MISCOUNT, _indexed_bytes(container)) > size:
                raise InputError("the file is cut off: it is shorter than its header says.")
            yield container


class _Untagged:
    """A file from the end of its ID3 tags on. FFmpeg takes whatever follows a large tag for an MP3."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._start, self.read = file, 0, file.read
        self.seek(0)
        while len(tag := file.read(10)) == 10 and tag.startswith(b"ID3"):
            size = sum((byte & 127) << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True))
            self._start += 10 + size + (10 if tag[5] & 16 else 0)  # with its header, and its footer if it has one
            self.seek(0)
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset + (self._start if whence == os.SEEK_SET else 0), whence) - self._start

    def tell(self) -> int:
        return self._file.tell() - self._start


def _indexed_bytes(container: InputContainer) -> int:
    """Where the last packet ends, by an MP4's tables."""
    if "mp4" not in container.format.name:
        return 0
    tables = [stream.index_entries for stream in container.streams if stream.type in ("video", "audio")]
    return max((table[-1].pos + table[-1].size for table in tables if len(table)), default=0)
