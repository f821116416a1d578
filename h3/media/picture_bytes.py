"""A picture file without the metadata that h3 has no use for.

Pillow parses all of it on opening, and gives up on the picture if any is odd or large. So it never sees any.
"""

import io
import os
import re
import zlib
from typing import BinaryIO

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"

_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_MOST_PROFILE_BYTES = 16 << 20
_JPEG_METADATA = (*range(0xE0, 0xF0), 0xFE)  # the markers of the application segments, and of a comment
_JPEG_SEGMENT = re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL)  # its marker and length
_JPEG_SCAN = 0xDA


def bare_picture(file: BinaryIO) -> tuple[BinaryIO, dict[str, bytes]]:
    """The file to give to Pillow, and what was taken out of it for the picture's `info`: EXIF and a colour profile."""
    head = file.read(64)
    file.seek(0)
    if head.startswith(PNG):
        return _bare_png(file)
    if head.startswith(JPEG):
        return _bare_jpeg(file.read())
    if head[4:8] == b"ftyp" and b"avif" in head[8 : int.from_bytes(head[:4])]:
        # An AVIF states its orientation in boxes of its own. An item of an unknown type is passed over.
        return io.BytesIO(re.sub(rb"(?s)(infe.{8,10})Exif", rb"\1skip", file.read(), count=1)), {}
    return file, {}


def _bare_png(file: BinaryIO) -> tuple[BinaryIO, dict[str, bytes]]:
    kept, info, size = [PNG], {}, file.seek(0, os.SEEK_END)
    file.seek(len(PNG))
    while len(head := file.read(8)) == 8:
        length, name = min(int.from_bytes(head[:4]), size), head[4:]
        if name in _PNG_PIXELS:
            kept += [head, file.read(length + 4)]  # with its checksum
        elif name == b"eXIf":
            info["exif"] = file.read(length + 4)[:-4]
        elif name == b"iCCP":
            info["icc_profile"] = _unpacked(file.read(length + 4).partition(b"\0\0")[2])
        elif name == b"cICP":
            info["cicp"] = file.read(length + 4)[:-4]
        else:
            file.seek(length + 4, os.SEEK_CUR)
        if name == b"IEND":
            break
    return io.BytesIO(b"".join(kept)), info


def _unpacked(profile: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(profile, _MOST_PROFILE_BYTES)
    except zlib.error:
        return profile  # reported as a damaged profile when the colours are converted


def _bare_jpeg(data: bytes) -> tuple[BinaryIO, dict[str, bytes]]:
    kept, info, profile, at = [data[:2]], dict[str, bytes](), [], 2
    while (segment := _JPEG_SEGMENT.search(data, at)) and (marker := segment[1][0]) != _JPEG_SCAN:
        at = segment.start(2) + max(2, int.from_bytes(segment[2]))
        content = data[segment.end() : at]
        # JFIF's and Adobe's segments say how the colours are coded.
        if marker not in _JPEG_METADATA or (content.startswith((b"JFIF\0", b"Adobe")) and len(content) >= 12):
            kept.append(data[segment.start() : at])
        elif content.startswith(b"Exif\0\0"):
            info.setdefault("exif", content)
        elif content.startswith(b"ICC_PROFILE\0"):
            profile.append(content[12:])  # a piece: its number, the count of pieces, then its bytes
    if profile:
        info["icc_profile"] = b"".join(piece[2:] for piece in sorted(profile))
    return io.BytesIO(b"".join([*kept, data[segment.start() :] if segment else b""])), info
