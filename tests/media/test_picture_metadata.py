"""Whole pictures with odd, broken or huge metadata, and pictures that only look cut off."""

import io
import random
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from h3 import InputError
from tests.media.samples import DISPLAY_P3, counted, counting, load, marked, near, noise, red_corner


def encoded(picture, kind, **options):
    Image.fromarray(picture).save(data := io.BytesIO(), kind, speed=10, **options)
    return data.getvalue()


def chunk(name, content, checksum=None):
    checksum = zlib.crc32(name + content) if checksum is None else checksum
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", checksum)


def exif(*tags):
    """Each tag is its number, type, count and four bytes of value."""
    entries = b"".join(struct.pack("<2HI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.fixture
def read(tmp_path):
    def frames(data):
        (tmp_path / "picture").write_bytes(data)
        return load(tmp_path / "picture")[0].frames

    return frames


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_the_orientation_counts_whatever_the_other_tags_are(read, kind):
    for tag_type in range(14):
        odd = [(number, tag_type, 3, b"72\0\0") for number in (0x011A, 0x011B, 0x0128, 0x8769, 0x8825)]
        (frame,) = read(encoded(marked(), kind, exif=exif((0x0112, 3, 1, b"\6"), *odd)))
        assert (frame.shape[:2], red_corner(frame)) == ((96, 64), "top right")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_a_broken_exif_block_changes_nothing(read, kind):
    block, plain = exif((0x010E, 2, 4, b"abc"), (0x0131, 2, 4, b"def")), read(encoded(marked(), kind))
    data, chance = encoded(marked(), kind, exif=block), random.Random(0)
    at, size = data.index(block[6:]), len(block) - 6
    for broken in (bytes(size), b"\xff" * size, *(block[6:14] + chance.randbytes(size - 8) for _ in range(5))):
        assert np.array_equal(read(data[:at] + broken + data[at + size :]), plain)


def test_an_orientation_that_only_xmp_states_is_ignored_as_browsers_do(read):
    (frame,) = read(encoded(marked(), "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>'))
    assert (frame.shape[:2], red_corner(frame)) == ((64, 96), "top left")


def test_jpeg_segments_that_are_too_short_change_nothing(read):
    data = encoded(marked(), "JPEG")
    segments = [
        (0xE0, b"JFIF"),
        (0xEE, b"Adobe"),
        (0xED, b"Photoshop 3.0\x008BIM\4\4"),
        (0xE2, b"MPF\0MM"),
        (0xFE, b""),
    ]
    for marker, content in segments:
        segment = struct.pack(">2BH", 0xFF, marker, len(content) + 2) + content
        assert np.array_equal(read(data[:2] + segment + data[2:]), read(data))


@pytest.mark.parametrize("at", [33, -12])  # before the pixels, and after them
def test_png_text_of_any_size_is_never_unpacked(read, at):
    data, packed = encoded(noise(64, 96), "PNG"), zlib.compress(bytes(8 << 20), 1)
    extra = chunk(b"zTXt", b"workflow\0\0" + packed) * 9 + chunk(b"iTXt", b"prompt\0\1\0\0\0" + packed)
    extra += chunk(b"tEXt", b"a\0b", checksum=0) + chunk(b"pHYs", b"\1") + chunk(b"gAMA", b"")
    read(data)  # so that imports are not counted
    tracemalloc.start()
    frames = read(data[:at] + extra + data[at:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(frames, [noise(64, 96)]) and peak < 1 << 20


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_colour_profile_is_used(read, kind):
    stored = np.full((64, 64, 3), (187, 105, 62), np.uint8)
    assert near(read(encoded(stored, kind, icc_profile=DISPLAY_P3 + bytes(2 << 20))), (200, 100, 50))


def test_every_frame_of_an_apng_gets_its_profile_and_orientation(read):
    stored = [np.full((64, 96, 3), (187 - index, 105, 62), np.uint8) for index in range(2)]
    options = {"save_all": True, "append_images": [Image.fromarray(stored[1])], "duration": 500}
    frames = read(encoded(stored[0], "PNG", icc_profile=DISPLAY_P3, exif=exif((0x0112, 3, 1, b"\6")), **options))
    assert frames.shape == (24, 96, 64, 3) and near(frames, (200, 100, 50))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(read, options):
    data = encoded(noise(64, 64), "JPEG", exif=exif((0x0112, 3, 1, b"\3")), **options)
    for missing in (1, 2):
        assert np.array_equal(read(data[:-missing]), read(data))
    breaks = [marker.start() for marker in re.finditer(rb"\xff[\xd0-\xd7\xda]", data)]  # restarts and scans
    for length in breaks + [int(len(data) * part) for part in (0.3, 0.6, 0.92, 0.99)]:
        with pytest.raises(InputError, match="picture: the file is cut off"):
            read(data[:length])


def test_an_animated_avif_is_a_video_and_each_of_its_frames_a_picture(read):
    first, *rest = counting(4)
    data = encoded(first, "AVIF", save_all=True, append_images=list(map(Image.fromarray, rest)), duration=250)
    assert counted(read(data)) == [index // 6 for index in range(24)]
    with Image.open(io.BytesIO(data)) as image:
        for index in range(4):
            image.seek(index)
            assert counted(load(image)[0].frames) == [index]
