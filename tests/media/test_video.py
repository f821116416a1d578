import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest

from h3 import InputError
from h3.media import video
from tests.media.samples import (
    GREEN,
    GREY,
    click,
    counted,
    counting,
    flash,
    flat,
    load,
    marked,
    near,
    red_corner,
    write,
)

LUMA = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # weights of red and blue, by matrix
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def yuv(signal, matrix, *, full=False, bits=8, size=(96, 64)):
    """A frame of one R'G'B' colour (0 to 1), coded by the standard's formula and not by FFmpeg."""
    (red, green, blue), (kr, kb) = signal, LUMA[matrix]
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)
    codes = [255 * luma if full else 16 + 219 * luma, *(128 + (255 if full else 224) * value for value in chroma)]
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, code in zip(frame.planes, codes, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(code * 2 ** (bits - 8))
    return frame


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    return np.where(
        scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
    )


@pytest.mark.parametrize(
    ("abcd", "shape", "corner"),
    [
        ((1, 0, 0, 1), (64, 96), "top left"),
        ((-1, 0, 0, 1), (64, 96), "top right"),
        ((1, 0, 0, -1), (64, 96), "bottom left"),
        ((-1, 0, 0, -1), (64, 96), "bottom right"),
        ((0, 1, -1, 0), (96, 64), "top right"),  # a phone held upright
        ((0, -1, 1, 0), (96, 64), "bottom left"),
        ((0, 1, 1, 0), (96, 64), "top left"),
        ((0, -1, -1, 0), (96, 64), "bottom right"),
    ],
)
def test_display_matrices(tmp_path, abcd, shape, corner):
    a, b, c, d = (value << 16 for value in abcd)
    item, _ = load(write(tmp_path / "a.mp4", [marked()] * 3, video={"matrix": [a, b, 0, c, d, 0, 0, 0, 1 << 30]}))
    assert (item.frames.shape[1:3], red_corner(item.frames[-1])) == (shape, corner)


@pytest.mark.parametrize(
    ("matrix", "shape"), [(None, (64, 128)), ([0, 65536, 0, -65536, 0, 0, 0, 0, 1 << 30], (128, 64))]
)
def test_non_square_pixels_are_stretched_before_turning(tmp_path, matrix, shape):
    path = write(tmp_path / "a.mp4", [marked(64, 64)] * 3, video={"sample_aspect_ratio": Fraction(2), "matrix": matrix})
    assert load(path)[0].frames.shape[1:3] == shape


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", LUMA)
def test_matrix_and_range_tags(tmp_path, matrix, full, bits):
    frame = yuv(np.array(GREEN) / 255, matrix, full=full, bits=bits)
    tags = {"colorspace": matrix, "color_range": 2 if full else 1, "pixels": frame.format.name}
    assert near(load(write(tmp_path / "a.mp4", [frame], video=tags))[0].frames, GREEN)


@pytest.mark.parametrize(("size", "matrix"), [((720, 576), 6), ((1280, 720), 1), ((720, 1280), 1)])
def test_untagged_video_is_bt601_when_small_and_bt709_when_hd(tmp_path, size, matrix):
    assert near(load(write(tmp_path / "a.mp4", [yuv(np.array(GREEN) / 255, matrix, size=size)]))[0].frames, GREEN)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG"), (14, None)])
def test_hdr_and_wide_gamut_come_back_as_the_sdr_colour(tmp_path, transfer, name):
    light = TO_BT2020 @ (np.array([90, 200, 60]) / 255) ** 2.4
    signal = {"PQ": pq(203 * light), "HLG": hlg(203 * light), None: light ** (1 / 2.4)}[name]
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "pixels": "yuv420p10le"}
    item, warnings = load(write(tmp_path / "a.mp4", [yuv(signal, 9, bits=10, size=(192, 128))], video=tags))
    assert near(item.frames, (90, 200, 60))
    assert f"HDR ({name})" in warnings if name else "HDR" not in warnings


def test_hdr_highlights_stay_apart(tmp_path):
    frames = [yuv([pq(nits)] * 3, 9, bits=10) for nits in (0, 150, 203, 300, 1000)]
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "pixels": "yuv420p10le"}
    greys = load(write(tmp_path / "a.mp4", frames, video=tags))[0].frames[:5, 0, 0, 0].tolist()
    assert greys == sorted(set(greys))
    assert greys[0] == 0 and greys[2] > 235


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.mov", "qtrle", "argb"), ("a.mov", "prores_ks", "yuva444p10le"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_video_with_alpha(tmp_path, name, codec, pixels):
    frame = flat((0, 255, 0, 0))
    frame[:32] = 255
    item, warnings = load(write(tmp_path / name, [frame] * 2, video={"codec": codec, "pixels": pixels}))
    assert near(item.frames[:, :24], 255) and near(item.frames[:, 40:], GREY)
    assert "grey background" in warnings


def test_interlaced_video_loses_its_combs_and_no_frames(tmp_path):
    frames = counting(30)
    for frame in frames:
        frame[32:] = 0
    frames[10][33::2] = 255  # something seen by one field only
    path = write(tmp_path / "a.mp4", frames, video={"options": {"x264-params": "tff=1"}})
    item, warnings = load(path)
    assert counted(item.frames) == list(range(30))
    assert np.abs(np.diff(item.frames[10, 40:60, 8, 1].astype(int))).max() < 40
    assert "deinterlaced" in warnings


def test_odd_sizes(tmp_path):
    path = write(tmp_path / "a.mkv", [marked(97, 63)] * 2, video={"codec": "ffv1"})
    item, _ = load(path)
    assert (item.frames.shape[1:3], red_corner(item.frames[0])) == ((64, 96), "top left")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv", "h264"])
def test_containers_with_reordered_frames_give_every_frame_once(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", counting(60), video={"options": {"bf": "2", "g": "10"}})
    assert counted(load(path)[0].frames) == list(range(60))
    assert counted(load({"path": path, "start": 1.5})[0].frames) == list(range(36, 60))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_variable_rate_follows_the_time_stamps(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", counting(6), video={"times": [0, 0.01, 0.5, 2, 2.005, 2.25]})
    assert counted(load(path)[0].frames)[:55] == [1] * 12 + [2] * 36 + [4] * 6 + [5]


def test_an_edit_list_hides_the_frames_before_it(tmp_path):
    times = [index / 25 - 0.4 for index in range(50)]
    path = write(tmp_path / "a.mp4", counting(50), video={"times": times, "fps": 25})
    assert counted(load(path)[0].frames)[:3] == [10, 11, 12]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(("video_delay", "sound_delay"), [(0, 0), (0.5, 0), (0, 0.5), (7, 7.25)])
def test_streams_that_start_late_stay_in_step(tmp_path, suffix, video_delay, sound_delay):
    event = max(video_delay, sound_delay) + 1
    path = write(
        tmp_path / f"a.{suffix}",
        flash(48, round(24 * (event - video_delay))),
        click(2, event - sound_delay, 48_000),
        video={"times": [video_delay + index / 24 for index in range(48)]},
        audio={"rate": 48_000, "delay": sound_delay},
    )
    for start in (0, 0.75):
        item, warnings = load({"path": path, "start": start})
        seen, heard = item.frames[:, 0, 0, 0].argmax() / 24, item.samples[0].argmax() / 32_000
        assert abs(seen - heard) <= (1 / 48 if video_delay > sound_delay else 0.002)
        assert seen == pytest.approx(event - min(video_delay, sound_delay) - start, abs=1 / 23)
        assert ("late" in warnings) == (video_delay != sound_delay and not start)


def test_joined_recordings_play_one_after_the_other(tmp_path):
    parts = [write(tmp_path / "a.ts", frames).read_bytes() for frames in (counting(24), [marked(64, 96)] * 24)]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    item, warnings = load(tmp_path / "a.ts")
    assert item.frames.shape == (48, 64, 96, 3)
    assert counted(item.frames)[:24] == list(range(24))
    assert "shape changes" in warnings


def test_only_the_part_used_is_decoded_and_no_full_size_frames_are_kept(tmp_path, monkeypatch):
    second = write(tmp_path / "a.h264", [yuv((0.5,) * 3, 1, size=(1280, 720))] * 24).read_bytes()
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        (tmp_path / "a.h264").write_bytes(second * 60)
        with av.open(str(tmp_path / "a.h264")) as minute:
            stream = output.add_stream_from_template(minute.streams.video[0])
            for index, packet in enumerate(packet for packet in minute.demux() if packet.size):
                packet.stream, packet.time_base = stream, Fraction(1, 24)
                packet.pts, packet.dts, packet.duration = index, index, 1
                output.mux(packet)
    times, decode = [], video.decode
    monkeypatch.setattr(video, "decode", lambda *a, **k: (times.append(t[0]) or t for t in decode(*a, **k)))
    tracemalloc.start()
    item, warnings = load({"path": tmp_path / "a.mp4", "start": 40}, seconds=1.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(item.frames) == 39
    assert 38 <= min(times) <= max(times) < 42
    assert peak < 10 * 1280 * 720 * 3
    assert "only 40 s to 41.62 s is used" in warnings


@pytest.mark.parametrize("start", [3, 1e12])
def test_a_start_past_the_end_is_refused(tmp_path, start):
    with pytest.raises(InputError, match=r"a\.mp4: the start, .* is past its end"):
        load({"path": write(tmp_path / "a.mp4", counting(24)), "start": start})
