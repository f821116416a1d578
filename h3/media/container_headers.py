"""Two things that a container's header says and PyAV does not pass on: the file's length, and the picture's crop."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels from the top left corner
_Range = tuple[int, int]  # the position of a part's first byte, and of the one after its last

_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT, _TRACKS, _TRACK, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
_MARGINS = (0x54CC, 0x54BB, 0x54DD, 0x54AA)  # PixelCropLeft, Top, Right and Bottom
_UNKNOWN = 1 << 62  # the end of a Matroska element whose size was left open


def stated_bytes(file: BinaryIO) -> int | None:
    """The length in a WAV's, AVI's, AIFF's or Matroska's header. None for others, and if it was never filled in."""
    head = _read(file, 0, 28)
    if head.startswith(_MATROSKA):
        return next((end for _, end in _elements(file, (0, _UNKNOWN), _SEGMENT) if end < _UNKNOWN), None)
    if head.startswith(b"RF64"):
        return int.from_bytes(head[20:28], "little") + 8 if any(head[20:28]) else None
    end = 0
    while (chunk := _read(file, end, 8)).startswith((b"RIFF", b"FORM")):  # a large AVI is several in a row
        size = int.from_bytes(chunk[4:], "little" if chunk.startswith(b"RIFF") else "big")
        if not 0 < size < 0x7FFF0000:  # a recorder that cannot seek back leaves 0, or nearly 2 or 4 GiB
            return None
        end += 8 + size
    return end or None


def stated_crop(file: BinaryIO, track_id: int, position: int, width: int, height: int) -> Box | None:
    """The part of a video's frames to show. An MP4 finds it by `track_id`, Matroska by `position` among the videos."""
    if _read(file, 0, 4) == _MATROSKA:
        box = _pixel_crop(file, position, width, height)
    else:
        box = _clean_aperture(file, track_id, width, height)
    fits = box is not None and 0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height
    return box if fits and box != (0, 0, width, height) else None


def _pixel_crop(file: BinaryIO, position: int, width: int, height: int) -> Box | None:
    tracks = next(_elements(file, (0, _UNKNOWN), _SEGMENT, _TRACKS), (0, 0))
    videos = list(_elements(file, tracks, _TRACK, _VIDEO))
    if position >= len(videos):
        return None
    found = (next(_elements(file, videos[position], name), (0, 0)) for name in _MARGINS)
    left, top, right, bottom = (int.from_bytes(_read(file, begin, min(end - begin, 8))) for begin, end in found)
    return left, top, width - right, height - bottom


def _clean_aperture(file: BinaryIO, track_id: int, width: int, height: int) -> Box | None:
    for track in _boxes(file, (0, file.seek(0, os.SEEK_END)), b"moov", b"trak"):
        header = _read(file, next(_boxes(file, track, b"tkhd"), (0, 0))[0], 24)
        if int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16]) != track_id:
            continue
        for begin, end in _boxes(file, track, b"mdia", b"minf", b"stbl", b"stsd"):
            # Before the first description's own boxes come a count (8 bytes), its name (8) and its fixed fields (78).
            for at, _ in _boxes(file, (begin + 94, end), b"clap"):
                values = struct.unpack(">8i", _read(file, at, 32).ljust(32, b"\0"))
                if all(values[1::2]):
                    # Four fractions: the size, then how far its centre is from the frame's.
                    wide, high, x, y = (top / bottom for top, bottom in zip(values[::2], values[1::2], strict=True))
                    left, top = int((width - wide) / 2 + x), int((height - high) / 2 + y)
                    return left, top, left + round(wide), top + round(high)
    return None


def _boxes(file: BinaryIO, within: _Range, name: bytes, *inner: bytes) -> Iterator[_Range]:
    """The contents of the MP4 boxes at a path of names. Each starts with its size and its name."""
    at, end = within
    while at + 8 <= end:
        head = _read(file, at, 16)
        size, skip = int.from_bytes(head[:4]), 8
        if size == 1:
            size, skip = int.from_bytes(head[8:]), 16
        if size < skip:
            return
        if head[4:8] == name:
            content = at + skip, min(end, at + size)
            yield from _boxes(file, content, *inner) if inner else [content]
        at += size


def _elements(file: BinaryIO, within: _Range, name: int, *inner: int) -> Iterator[_Range]:
    """The contents of the Matroska elements at a path of names. Each starts with its name and its size."""
    at, end = within[0], min(within[1], file.seek(0, os.SEEK_END))
    while at < end:
        # The zero bits at the start of either number tell how many more bytes it has.
        head = _read(file, at, 18).ljust(18, b"\0")
        name_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[name_bytes].bit_length()
        if name_bytes > 4 or size_bytes > 8:
            return
        all_ones = (1 << 7 * size_bytes) - 1
        begin, size = at + name_bytes + size_bytes, int.from_bytes(head[name_bytes:][:size_bytes]) & all_ones
        at = _UNKNOWN if size == all_ones else begin + size
        if int.from_bytes(head[:name_bytes]) == name:
            yield from _elements(file, (begin, at), *inner) if inner else [(begin, at)]


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)
