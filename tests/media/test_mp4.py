import os
import signal
import subprocess
import sys
import threading

import av
import numpy as np
import pytest

from h3 import InputError
from h3.media import Mp4Writer, check_output, read_clip, read_record
from tests.media.samples import GREEN, click, counting, flash, flat, near, noise, tone, write


def writer(path, frames=22, **options):
    return Mp4Writer(path, **{"width": 96, "height": 64, "frames": frames, "sample_rate": 32_000} | options)


def encode(path, frames, chunk=17, **options):
    frames = np.asarray(frames)
    with writer(path, len(frames), width=frames.shape[2], height=frames.shape[1], **options) as mp4:
        for first in range(0, len(frames), chunk):
            mp4.write(frames[first : first + chunk])
    return path


def test_the_file_is_what_players_expect(tmp_path):
    path = encode(tmp_path / "new" / "a.mp4", [flat(GREEN)] * 22, audio=click(1, 0.5, 32_000))
    data = path.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(str(path)) as container:
        video, sound = container.streams
        codec = video.codec_context
        assert (codec.name, codec.pix_fmt, video.average_rate, video.frames) == ("h264", "yuv420p", 24, 22)
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (1, 1, 1, 1)
        assert (sound.codec_context.name, sound.rate, sound.layout.name) == ("aac", 32_000, "stereo")
        assert (video.start_time, sound.start_time) == (0, 0)
        frame = next(container.decode(video))
        assert near([np.frombuffer(plane, np.uint8)[0] for plane in frame.planes], (150, 83, 63), 1)  # by BT.709
        assert near(frame.to_ndarray(format="rgb24"), GREEN)
    assert near(read_clip(path)[0], GREEN, 1)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("seconds", [1.3, 39 / 24, 3])
def test_a_flash_and_a_click_coincide_and_the_sound_has_the_videos_length(tmp_path, seconds):
    frames, samples, rate = read_clip(encode(tmp_path / "a.mp4", flash(39, 30), audio=click(seconds, 30 / 24, 32_000)))
    assert (len(frames), samples.shape, rate) == (39, (2, 52_000), 32_000)
    assert frames[:, 0, 0, 0].argmax() == 30
    assert abs(samples[0].argmax() - 40_000) <= 1


def test_the_bytes_depend_on_neither_chunks_nor_cores(tmp_path):
    frames = np.stack([np.roll(noise(48, 64).repeat(4, 0).repeat(4, 1), 3 * index, 1) for index in range(39)])
    options = {"audio": np.stack([tone(440, 2, 32_000), tone(660, 2, 32_000)]), "record": {"seed": 1}}
    files = {encode(tmp_path / "a.mp4", frames, chunk, **options).read_bytes() for chunk in (1, 17, 17, 39)}
    if hasattr(os, "sched_setaffinity"):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            files.add(encode(tmp_path / "a.mp4", frames, **options).read_bytes())
        finally:
            os.sched_setaffinity(0, cores)
    assert len(files) == 1


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, 1e30])
def test_broken_sound_keeps_the_video(tmp_path, value):
    frames, samples, _ = read_clip(encode(tmp_path / "a.mp4", counting(6), audio=np.full((2, 8000), value, "f4")))
    assert len(frames) == 6 and samples.shape == (2, 8000) and np.isfinite(samples).all()


def test_the_record_comes_back_whole(tmp_path):
    record = {"prompt": '猫 🎬 "=;#\\\n\0\udcff' * 10_000, "seed": 2**64 - 1, "settings": {"loras": [None, 0.1]}}
    path = encode(tmp_path / "a: 100%d.mp4", counting(2), record=record)
    assert read_record(path) == record
    assert read_clip(path)[1:] == (None, None)


def test_a_missing_or_newer_record_is_refused(tmp_path):
    with pytest.raises(InputError, match="no h3 record"):
        read_record(write(tmp_path / "a.mp4", counting(2)))
    path = encode(tmp_path / "b.mp4", counting(2), record={})
    path.write_bytes(path.read_bytes().replace(b'{"h3": 1', b'{"h3": 2'))
    with pytest.raises(InputError, match="newer h3"):
        read_record(path)


def test_write_returns_before_encoding_and_the_buffer_may_be_reused(tmp_path, monkeypatch):
    go, encode_chunk = threading.Event(), Mp4Writer._encode
    monkeypatch.setattr(Mp4Writer, "_encode", lambda *arguments: go.wait(10) and encode_chunk(*arguments))
    buffer = np.stack([flat(GREEN)] * 22)
    with writer(tmp_path / "a.mp4") as mp4:
        mp4.write(buffer)
        buffer[:] = 0
        go.set()
    assert near(read_clip(tmp_path / "a.mp4")[0], GREEN)


@pytest.mark.parametrize("fault", ["interrupt", "too few", "too many", "shape", "encoder", "preset"])
def test_a_failure_leaves_the_older_file_and_nothing_else(tmp_path, monkeypatch, fault):
    def full(*_):
        raise OSError("No space left on device")

    (path := tmp_path / "a.mp4").write_text("older")
    threads = threading.active_count()
    if fault == "encoder":
        monkeypatch.setattr(Mp4Writer, "_encode", full)
    expected = {"interrupt": KeyboardInterrupt, "encoder": OSError}.get(fault, ValueError)
    with pytest.raises(expected), writer(path, preset="nope" if fault == "preset" else "veryfast") as mp4:
        for _ in range({"too few": 21, "too many": 23}.get(fault, 22)):
            mp4.write(noise(1, 64, 64 if fault == "shape" else 96))
        if fault == "interrupt":
            raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text(), threading.active_count()) == ([path], "older", threads)


def test_a_kill_leaves_no_mp4_and_the_layer_needs_no_torch(tmp_path):
    script = """
import os, signal, sys, numpy, h3.inputs, h3.media
assert "torch" not in sys.modules
with h3.media.Mp4Writer(sys.argv[1], width=32, height=32, frames=9) as mp4:
    mp4.write(numpy.zeros((5, 32, 32, 3), "u1"))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", script, tmp_path / "a.mp4"], env=environment).returncode
        == -signal.SIGKILL
    )
    assert [path.suffix for path in tmp_path.iterdir()] == [".part"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest.mp4").symlink_to("take.mp4")
    encode(tmp_path / "latest.mp4", counting(2))
    assert (tmp_path / "latest.mp4").is_symlink() and len(read_clip(tmp_path / "take.mp4")[0]) == 2


def test_check_output(tmp_path):
    (tmp_path / "file").write_text("kept")
    os.mkfifo(tmp_path / "fifo")
    causes = {"": "folder", "new/": "folder", "file/a.mp4": "not a directory", "fifo": "pipe", "a\0": "not a file's"}
    for name, cause in (causes | {"n" * 300: "too long", "deep/" + "n" * 300: "too long"}).items():
        with pytest.raises(InputError, match=f"Cannot write .*{cause}"):
            check_output(f"{tmp_path}/{name}")
    check_output(tmp_path / "file")
    check_output(tmp_path / "a" / "b" / ("n" * 251 + ".mp4"))
    assert (tmp_path / "file").read_text() == "kept"
    assert list((tmp_path / "a" / "b").iterdir()) == []
