import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from h3 import InputError
from h3.core.geometry import Size
from h3.media import open_export, open_footage, read_clip, read_track
from tests.media.samples import BLUE, RED, click, counting, flash, flat, marked, near, noise, save, tone, write


def frames_of(footage, **part):
    return np.concatenate(list(footage.read(**part)))


@pytest.mark.parametrize("name", ["a.mp4", "a.mov"])
def test_our_own_clip_reads_as_read_clip_gives_it(tmp_path, name):
    with open_export(tmp_path / name, width=48, height=32, frames=22, audio=click(1, 0.5, 32_000)) as writer:
        writer.write(noise(22, 32, 48))
    footage, (frames, samples, rate) = open_footage(tmp_path / name), read_clip(tmp_path / name)
    assert (footage.size, footage.frames, footage.has_sound, footage.sample_rate) == (Size(48, 32), 22, True, rate)
    assert np.array_equal(frames_of(footage), frames) and np.array_equal(footage.sound(rate), samples)
    assert not footage.warnings


@pytest.mark.parametrize(("suffix", "fps"), [("mp4", 12), ("mkv", Fraction(30_000, 1001)), ("ts", 16), ("avi", 25)])
def test_any_part_is_that_part_of_the_whole(tmp_path, suffix, fps):
    options = {"fps": fps, "options": {"bf": "2", "g": "10"}}
    footage = open_footage(write(tmp_path / f"a.{suffix}", noise(64, 16, 16), video=options))
    whole = frames_of(footage)
    assert footage.frames == len(whole) == round(64 * 24 / fps)
    for start, count in np.random.default_rng(0).integers(1, len(whole), (6, 2)).tolist():
        assert np.array_equal(frames_of(footage, start=start, count=count), whole[start : start + count])
    assert not list(footage.read(start=len(whole))) and not list(footage.read(count=0))


def test_the_size_is_that_on_screen_and_another_is_covered(tmp_path):
    video = {"sample_aspect_ratio": Fraction(2), "matrix": [0, 65536, 0, -65536, 0, 0, 0, 0, 1 << 30]}
    picture = flat(BLUE, 64, 64)
    picture[:, 16:48] = RED  # on screen, a square in the middle of 64x128
    footage = open_footage(write(tmp_path / "a.mp4", [picture] * 2, video=video))
    assert footage.size == Size(64, 128) and frames_of(footage).shape == (2, 128, 64, 3)
    square = frames_of(footage, size=Size(32, 32))
    assert square.shape == (2, 32, 32, 3) and near(square[:, 3:-3], RED, 8)


def test_a_still_is_one_silent_frame(tmp_path):
    footage = open_footage(save(tmp_path / "a.png", marked(97, 63)))
    assert (footage.size, footage.frames, footage.has_sound, footage.sample_rate) == (Size(97, 63), 1, False, None)
    assert np.array_equal(frames_of(footage), [marked(97, 63)])
    assert np.array_equal(footage.sound(48_000), np.zeros((2, 2000)))


def test_a_late_sound_is_in_step_with_frame_0(tmp_path):
    path = write(tmp_path / "a.mp4", flash(48, 24), click(0.75, 0.5, 48_000), audio={"rate": 48_000, "delay": 0.5})
    samples = open_footage(path).sound(32_000)
    assert (
        samples.shape == (2, 64_000) and abs(samples[0].argmax() - 32_000) <= 32
    )  # the file states it in milliseconds
    track, rate = read_track(path)
    assert rate == 48_000 and abs(track[0].argmax() - 48_000) <= 48


def test_a_long_film_is_never_held_whole(tmp_path):
    path = write(tmp_path / "a.mp4", [flat(RED, 160, 160)] * 120, video={"fps": 6})
    tracemalloc.start()
    count = sum(len(run) for run in open_footage(path).read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 480 and peak < 48 * 160 * 160 * 3


def test_a_track_comes_at_its_own_rate_sample_for_sample(tmp_path):
    stereo = np.stack([tone(440, 1, 44_100), tone(660, 1, 44_100)])
    path = write(tmp_path / "a.wav", sound=stereo, audio={"codec": "pcm_f32le", "rate": 44_100})
    for seconds, count in ((None, 44_100), (0.5, 22_050), (9, 44_100)):
        samples, rate = read_track(path, seconds)
        assert rate == 44_100 and np.array_equal(samples, stereo[:, :count])


def test_the_wrong_kind_of_file_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"a\.m4a: it is a sound"):
        open_footage(write(tmp_path / "a.m4a", sound=tone(440, 0.2, 32_000)))
    for path in (write(tmp_path / "a.mp4", counting(2)), save(tmp_path / "a.png", marked())):
        with pytest.raises(InputError, match=f"{path.name}: it has no sound"):
            read_track(path)
    footage = open_footage(write(tmp_path / "a.mp4", counting(9)))
    write(tmp_path / "a.mp4", counting(2))
    with pytest.raises(InputError, match=r"a\.mp4: it has become shorter"):
        frames_of(footage)
