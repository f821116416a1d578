"""Whole videos and sounds whose headers, tags or time stamps are untidy."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from h3 import InputError
from h3.core.geometry import Size
from h3.media import open_export, open_footage, read_track, video
from h3.media.probe import probe
from tests.media.samples import click, counted, counting, flash, flat, load, near, noise, pitch, tone, write


def frames_of(path):
    return np.concatenate(list(open_footage(path).read()))


def restamped(source, target, stamp):
    """A stream copy, in which `stamp(index, seconds)` gives each packet's time."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for index, packet in enumerate(packet for packet in old.demux() if packet.size):
            packet.pts = packet.dts = round(stamp(index, float(packet.pts * packet.time_base)) / packet.time_base)
            packet.stream = stream
            new.mux(packet)
    return target


def test_a_wav_of_64_bit_integers(tmp_path):
    stereo = np.stack([tone(440, 1, 32_000), tone(660, 1, 32_000)])
    samples = load(write(tmp_path / "a.wav", sound=stereo, audio={"codec": "pcm_s64le"}))[0].samples
    np.testing.assert_allclose(samples, stereo, atol=1e-6)


def test_a_trimmed_flac_is_whole_unless_its_last_frame_is_broken(tmp_path):
    path = write(tmp_path / "a.flac", sound=tone(440, 1, 32_000), audio={"codec": "flac"})
    data = bytearray(path.read_bytes())
    data[22:26] = struct.pack(">I", 320_000)  # the header's count of samples
    path.write_bytes(data)
    item, warnings = load(path)
    assert (item.samples.shape, pitch(item.samples[0]), probe(path).seconds) == ((2, 32_000), 440, 1)
    assert "damaged" not in warnings
    for length in (int(0.7 * len(data)), len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"a\.flac: the file is cut off"):
            load(path)


@pytest.mark.parametrize("container", ["avi", "matroska", "flv", "nut"])
def test_a_video_that_was_written_to_a_pipe(tmp_path, container):
    path = write(tmp_path / "a", counting(48), container=container, piped=True)
    assert counted(load(path)[0].frames) == list(range(48))
    assert counted(load({"path": path, "start": 1.25})[0].frames)[:18] == list(range(30, 48))
    assert probe(path).seconds is None or probe(path).seconds == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.aiff", "pcm_s16be", {}), ("a.wav", "pcm_s16le", {"rf64": "always"}), ("a.mka", "flac", {})],
)
def test_a_sound_shorter_than_its_header_says_is_refused(tmp_path, name, codec, muxer):
    path = write(tmp_path / name, sound=tone(440, 1, 32_000), audio={"codec": codec}, muxer=muxer)
    assert read_track(path)[0].shape == (2, 32_000)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=f"{name}: the file is cut off"):
        read_track(path)


@pytest.mark.parametrize(("container", "codec"), [("adts", "aac"), ("flac", "flac"), ("ac3", "ac3")])
def test_id3_tags_of_any_size_change_nothing(tmp_path, container, codec):
    path = write(tmp_path / "a", sound=tone(440, 1, 32_000), container=container, audio={"codec": codec})
    plain, size = load(path)[0].samples, 1_200_000
    header = bytes([4, 0, 16, *(size >> shift & 127 for shift in (21, 14, 7, 0))])
    path.write_bytes((b"ID3" + header + bytes(size) + b"3DI" + header) * 2 + path.read_bytes())
    assert np.array_equal(load(path)[0].samples, plain)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="cut off"):
        load(path)


def with_crop(path, left, top, right, bottom):
    """Writes the margins of a 128x96 video over a part of its header that is not needed, so that no size changes."""
    data = bytearray(path.read_bytes())
    if path.suffix == ".mkv":
        at, room = data.index(b"\x55\xb0\x90"), 19  # the colour element
        margins = zip(b"\xcc\xbb\xdd\xaa", (left, top, right, bottom), strict=True)
        new = b"".join(bytes([0x54, name, 0x81, value]) for name, value in margins) + b"\xec\x81\0"
    else:
        at, room = data.index(b"colr") - 4, 19 + 16 + 20  # the boxes for colour, pixel shape and bit rate
        fractions = (128 - left - right, 1, 96 - top - bottom, 1, left - right, 2, top - bottom, 2)
        new = struct.pack(">I4s8iI4s7x", 40, b"clap", *fractions, 15, b"free")
    assert len(new) == room
    data[at : at + room] = new
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_the_containers_crop_is_applied(tmp_path, suffix):
    def cropped(*margins, **tags):
        tags |= {"colorspace": 6, "color_primaries": 1, "color_trc": 1, "color_range": 1}
        path = write(tmp_path / f"a.{suffix}", [picture] * 2, video={"sample_aspect_ratio": Fraction(1)} | tags)
        return with_crop(path, *margins)

    picture = flat((0, 0, 0), 128, 96)
    picture[8:72, 24:120] = 200
    path = cropped(24, 8, 8, 24)
    for frames in (load(path)[0].frames, frames_of(path)):
        assert frames.shape[1:3] == (64, 96) and near(frames, 200)
    turned = frames_of(cropped(24, 8, 8, 24, matrix=[0, 65536, 0, -65536, 0, 0, 0, 0, 1 << 30]))
    assert turned.shape[1:3] == (96, 64) and near(turned, 200)
    if suffix == "mp4":  # FFmpeg itself refuses such a Matroska file
        assert open_footage(cropped(-8, 0, 0, 0)).size == Size(128, 96)


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "dash"])
def test_a_fragmented_mp4_keeps_sound_and_picture_together(tmp_path, flags):
    options = {"fps": 30, "options": {"bf": "3", "preset": "veryfast"}}
    sound = click(2, 1, 48_000)
    path = write(
        tmp_path / "a.mp4", flash(60, 30), sound, muxer={"movflags": flags}, video=options, audio={"rate": 48_000}
    )
    item, _ = load(path)
    assert item.frames[:, 0, 0, 0].argmax() == 24 and abs(item.samples[0].argmax() - 32_000) <= 160


@pytest.mark.parametrize("speed", [0.97, 1.03])
def test_a_sound_whose_clock_drifts_follows_its_time_stamps(tmp_path, speed):
    source = write(tmp_path / "a.flac", sound=click(4, 3.9, 32_000), audio={"codec": "flac"})
    samples, _ = read_track(restamped(source, tmp_path / "a.mka", lambda _, time: time * speed))
    assert samples[0].argmax() / 32_000 == pytest.approx(3.9 * speed, abs=1 / 48)


def test_jitter_in_the_time_stamps_leaves_the_sound_unbroken(tmp_path):
    source = write(tmp_path / "a.flac", sound=tone(440, 2, 32_000), audio={"codec": "flac"})
    path = restamped(source, tmp_path / "a.mka", lambda index, time: time + (0, 0.03, -0.03)[index % 3])
    assert np.array_equal(read_track(path)[0], read_track(source)[0])


def test_a_time_stamp_that_jumps_by_days_is_refused(tmp_path):
    source = write(tmp_path / "a.flac", sound=tone(440, 1, 32_000), audio={"codec": "flac"})
    with pytest.raises(InputError, match="breaks off for 48 hours"):
        read_track(restamped(source, tmp_path / "a.mka", lambda index, time: time + 48 * 3600 * (index > 3)))


@pytest.mark.parametrize("suffix", ["ts", "flv", "mkv"])
def test_any_start_is_found_however_rare_the_key_frames(tmp_path, monkeypatch, suffix):
    options = {"fps": 1, "options": {"g": "30", "sc_threshold": "0"}}
    path, times, decode = write(tmp_path / f"a.{suffix}", counting(60), video=options), [], video.decode
    monkeypatch.setattr(video, "decode", lambda *a, **k: (times.append(t[0]) or t for t in decode(*a, **k)))
    for start in (20, 30, 50):
        times.clear()
        item, warnings = load({"path": path, "start": start})
        assert counted(item.frames[::24]) == list(range(start, start + 6)) and "late" not in warnings
    assert len(times) < 30  # the first half was not decoded


@pytest.mark.parametrize("clock", [0, 5000])
def test_joined_recordings_stay_in_step(tmp_path, clock):
    def part(index):
        delay = 1 + clock * index
        timing = {"video": {"times": [delay + frame / 24 for frame in range(24)]}, "audio": {"delay": delay}}
        return write(tmp_path / "a.ts", flash(24, 12), click(1.1, 0.5, 32_000) * (index == 3), **timing).read_bytes()

    (path := tmp_path / "joined.ts").write_bytes(b"".join(map(part, range(4))))
    for start in (0, 3):
        item, _ = load({"path": path, "start": start})
        seen = np.flatnonzero(item.frames[:, 0, 0, 0] > 128)[-1] / 24
        assert 3.5 <= seen + start < 4.1 and item.samples[0].argmax() / 32_000 == pytest.approx(seen, abs=1 / 24)


def ten_rounds(path, frames, **options):
    """The frames after they were saved, and read as a reference, ten times."""
    for _ in range(10):
        with open_export(path, width=96, height=64, frames=len(frames), **options) as writer:
            writer.write(frames)
        frames = load(path)[0].frames[: len(frames)]
    return frames


@pytest.mark.parametrize(("name", "crf"), [("a.mp4", 18), ("a.mp4", 0), ("a.mov", 18)])
def test_a_clip_keeps_its_levels_through_ten_rounds(tmp_path, name, crf):
    frames = np.stack([noise(4, 6).repeat(16, 0).repeat(16, 1) // 2 + 64] * 2)
    drift = ten_rounds(tmp_path / name, frames, crf=crf).mean((0, 1, 2)) - frames.mean((0, 1, 2))
    assert abs(drift @ (0.2126, 0.7152, 0.0722)) < 0.4
    assert np.abs(drift).max() < (2 if crf else 0.2)  # what is left at CRF 18 is the codec's own rounding


def test_colours_stay_in_place_through_ten_rounds(tmp_path):
    picture = flat((128, 128, 128))
    picture[24:40, 40:56] = (200, 100, 60)
    (frame,) = ten_rounds(tmp_path / "a.mp4", picture[None], crf=1).astype(int)
    colour = frame[..., 0] - frame[..., 2]
    centre = [np.average(np.arange(colour.shape[axis]), weights=colour.sum(1 - axis)) for axis in (0, 1)]
    assert centre == pytest.approx([31.5, 47.5], abs=0.3)
