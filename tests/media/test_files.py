import os
import struct
import zlib

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3 import InputError
from h3.media import read_clip, read_record
from tests.media.samples import GREY, counting, load, near, noise, pitch, prepare, red_corner, save, tone, write


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The bytes of a good file of each type."""
    folder, frames, sound = tmp_path_factory.mktemp("whole"), noise(24, 32, 32), tone(440, 1, 32_000)
    paths = [
        save(folder / f"a.{suffix}", noise(64, 64), speed=10)
        for suffix in ("jpg", "png", "webp", "gif", "avif", "tiff")
    ]
    paths += [write(folder / f"a.{suffix}", frames, sound) for suffix in ("mp4", "mkv")]
    paths += [write(folder / "fast.mp4", frames, sound, muxer={"movflags": "frag_keyframe+empty_moov"})]
    paths += [write(folder / "a.avi", frames)]
    paths += [
        write(folder / f"a.{suffix}", sound=sound, audio={"codec": codec})
        for suffix, codec in (("wav", "pcm_s16le"), ("flac", "flac"))
    ]
    return {path.name: path.read_bytes() for path in paths}


def refusal(path):
    with pytest.raises(InputError) as caught:
        load(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "name",
    ["clip", "clip.png", "clip.m3u8", "a b%03d.jpg", "concat:a|b", "pipe:0", "-é 猫\n.wav", os.fsdecode(b"\xff.mp4")],
)
def test_the_content_decides_and_the_name_does_not(tmp_path, monkeypatch, whole, name):
    monkeypatch.chdir(tmp_path)
    for original, role in (("a.mp4", "video"), ("a.jpg", "picture"), ("a.wav", "sound")):
        (tmp_path / name).write_bytes(whole[original])
        item, _ = load(name)
        assert item.role == role and item.name.isprintable()


@pytest.mark.parametrize("part", [0.02, 0.6])
def test_cut_off_files_are_named(tmp_path, whole, part):
    for name, data in whole.items():
        (tmp_path / name).write_bytes(data[: int(len(data) * part)])
        message = refusal(tmp_path / name)
        assert message.startswith(f"{name}: ") and "cut off" in message


def test_what_is_not_a_media_file(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.jpg").write_text("<!doctype html><title>403</title>" * 100)
    os.mkfifo(tmp_path / "pipe.wav")
    with (tmp_path / "huge.mov").open("wb") as file:
        file.truncate(20 << 30)  # sparse
    (tmp_path / "folder").mkdir()
    causes = {"empty.mp4": "empty", "page.jpg": "not a picture", "pipe.wav": "pipe", "huge.mov": "not a picture"}
    for name, cause in (causes | {"folder": "folder", "absent.png": "no such file", "n" * 300: "too long"}).items():
        assert cause in refusal(tmp_path / name).removeprefix(f"{name}: ")


def test_a_picture_too_large_to_hold_is_refused_from_its_header(tmp_path, whole):
    header = b"IHDR" + struct.pack(">2I", 50_000, 50_000) + whole["a.png"][24:29]
    (tmp_path / "a.png").write_bytes(
        whole["a.png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + whole["a.png"][33:]
    )
    assert "over the limit" in refusal(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{folder}/other.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
    ],
)
def test_a_list_of_other_files_is_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.ts", counting(24))
    (tmp_path / name).write_text(text.format(folder=tmp_path))
    with av.open(name) as unguarded:
        assert next(unguarded.decode(video=0)).width == 96
    for read in (load, read_clip, read_record):
        with pytest.raises(InputError, match="not a picture, a video or a sound"):
            read(tmp_path / name)


@given(st.randoms(use_true_random=True))
def test_damage_gives_a_result_or_one_line(tmp_path_factory, whole, random):
    path = tmp_path_factory.getbasetemp() / "damaged"
    data = bytearray(random.choice(list(whole.values())))
    for _ in range(random.choice([1, 5, 50])):
        data[random.randrange(random.choice([100, len(data)]))] = random.randrange(256)
    path.write_bytes(data)
    try:
        item, _ = load(path)
    except InputError as error:
        assert str(error).startswith("damaged: ") and "\n" not in str(error)
    else:
        assert item.frames is not None or np.isfinite(item.samples).all()


def test_the_reference_samples(reference_data):
    folder = reference_data / "media"
    for name, corner in (("exif-rotated.jpg", "top right"), ("rotated-90.mp4", "bottom left")):
        frame = load(folder / name)[0].frames[0]
        assert (frame.shape[:2], red_corner(frame)) == ((96, 64), corner)
    assert str(prepare(first_frame=folder / "exif-rotated.jpg").canvas) == "64x96"
    frame = load(folder / "transparent.png")[0].frames[0].astype(int)
    assert near(frame[0, 0], GREY, 0) and (frame[..., 1] <= frame[..., 0] + 30).all() and frame[..., 0].max() == 255
    assert (load(folder / "variable-rate.mp4")[0].frames[:, 0, 0, 0] > 128).argmax() == 48
    for name in ("mono-44k.wav", "sound-48k.mp4"):
        assert [pitch(channel) for channel in load(folder / name)[0].samples] == [440, 440]
    item, warnings = load(folder / "hlg-green.mp4")
    assert near(item.frames, (40, 200, 60), 5) and "HDR" in warnings
    for name in ("truncated.jpg", "truncated.mp4"):
        assert refusal(folder / name).startswith(f"{name}: the file is cut off")
