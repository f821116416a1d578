"""Telling a whole JPEG without its end marker, as some cameras write, from one that is cut off."""

import io
import re

from PIL import Image

_END = b"\xff\xd9"
_NOISE = bytes(range(254, 0, -1))  # no marker among them
_SCAN = re.compile(rb"\xff\xda\0([\x08\x0a\x0c\x0e])")  # with the length of its header: 6, and 2 for each channel
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")  # these count from 0 to 7, over and over, through a scan


def ended_jpeg(data: bytes) -> Image.Image | None:
    """The picture, if all of it is there: every channel has its last scan, and no pixel depends on what follows."""
    data = data.removesuffix(_END[:1])
    finished, last_scan = 0, 0
    for scan in _SCAN.finditer(data):
        header, last_scan = data[scan.end() : scan.end() + scan[1][0] - 2], scan.end()
        if len(header) > 3 and header[-2] == 63 and not header[-1] & 15:  # the finest detail, to the last bit
            finished += header[0]
    restarts = _RESTART.findall(data, last_scan)
    noise = _NOISE + bytes([0xFF, 0xD0 + len(restarts) % 8]) + _NOISE
    ended, noisy = (Image.open(io.BytesIO(data + rest + _END), formats=["JPEG"]) for rest in (b"", noise))
    return ended if finished >= len(ended.getbands()) and ended.tobytes() == noisy.tobytes() else None
