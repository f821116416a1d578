import resource
import stat

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from h3 import InputError
from h3.media import check_export, open_export, open_footage, read_clip, read_record, read_track
from tests.media.samples import GREEN, click, counted, counting, flash, flat, near, noise, tone

NAMES = ["a.mp4", "a.mov", "a.wav", "a.gif", "a.webp", "frames"]
STEREO = np.stack([tone(440, 1, 44_100), tone(660, 1, 44_100)])


def export(path, frames, **options):
    frames = np.asarray(frames)
    options = {"audio": STEREO, "sample_rate": 44_100} | options
    with open_export(path, width=frames.shape[2], height=frames.shape[1], frames=len(frames), **options) as writer:
        for first in range(0, len(frames), 5):
            writer.write(frames[first : first + 5])
    return path


def test_a_mov_is_prores_hq_with_pcm_sound_and_the_record(tmp_path):
    record = {"prompt": "猫" * 30_000}
    path = export(tmp_path / "a.MOV", [flat(GREEN)] * 12, record=record)
    with av.open(str(path)) as container:
        video, sound = container.streams
        frame = next(container.decode(video))
        assert (video.codec_tag, frame.format.name, video.average_rate, video.frames) == ("apch", "yuv422p10le", 24, 12)
        assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1, 1, 1, 1)
        assert near([np.frombuffer(plane, np.uint16)[0] for plane in frame.planes], (600, 330, 253), 1)  # by BT.709
        assert sound.codec_context.name == "pcm_s24le"
    assert b"colrnclc\0\1\0\1\0\1" in path.read_bytes()
    frames, samples, rate = read_clip(path)
    assert near(frames, GREEN, 1) and rate == 44_100
    np.testing.assert_allclose(samples, STEREO[:, :22_050], atol=2**-23, rtol=0)
    assert read_record(path) == record


@pytest.mark.parametrize("name", ["a.mov", "a.webp"])
def test_lossless_gives_back_the_very_bytes(tmp_path, name):
    path = export(tmp_path / name, noise(7, 33, 47), lossless=True)
    assert np.array_equal(np.concatenate(list(open_footage(path).read())), noise(7, 33, 47))


@pytest.mark.parametrize(("rate", "stored"), [(8_000, 8_000), (44_100, 44_100), (37_801, 48_000), (192_000, 48_000)])
def test_an_mp4_takes_sound_at_any_rate(tmp_path, rate, stored):
    frames, samples, found = read_clip(
        export(tmp_path / "a.mp4", flash(13, 6), audio=click(1, 0.25, rate), sample_rate=rate)
    )
    assert (found, samples.shape[1], frames[:, 0, 0, 0].argmax()) == (stored, round(13 * stored / 24), 6)
    assert abs(samples[0].argmax() - stored / 4) <= 1


def test_a_wav_is_24_bit_and_needs_no_frames(tmp_path):
    with open_export(tmp_path / "a.wav", width=2, height=2, frames=36, audio=STEREO, sample_rate=44_100):
        pass
    with av.open(str(tmp_path / "a.wav")) as container:
        assert container.streams[0].codec_context.name == "pcm_s24le"
    samples, rate = read_track(tmp_path / "a.wav")
    assert rate == 44_100
    np.testing.assert_allclose(samples, np.pad(STEREO, ((0, 0), (0, 22_050))), atol=2**-23, rtol=0)
    with pytest.raises(InputError, match="no sound"):
        export(tmp_path / "b.wav", counting(2), audio=None)


@pytest.mark.parametrize(("name", "tick"), [("a.gif", 10), ("a.webp", 1)])
def test_an_animation_loops_at_the_true_speed(tmp_path, name, tick):
    path = export(tmp_path / name, counting(48))
    with Image.open(path) as image:
        assert image.info["loop"] == 0
        ends = np.cumsum([frame.convert("RGB").info["duration"] for frame in ImageSequence.Iterator(image)])
    assert np.abs(ends - np.arange(1, 49) * 1000 / 24).max() <= tick / 2
    assert counted(np.concatenate(list(open_footage(path).read()))) == list(range(48))
    assert open_footage(export(tmp_path / name, counting(1))).frames == 1


def test_an_animation_too_long_to_hold_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="may last 61 s, not 300 s"):
        open_export(tmp_path / "a.gif", width=1344, height=768, frames=7200)


@pytest.mark.parametrize(("name", "exists"), [("frames", False), ("new/take.2/", False), ("take.2", True)])
def test_a_folder_gets_numbered_pngs_and_the_sound(tmp_path, name, exists):
    folder = tmp_path / name
    if exists:
        folder.mkdir()
        inode = folder.stat().st_ino
    export(f"{tmp_path}/{name}", noise(12, 5, 3))
    *pictures, sound = sorted(folder.iterdir())
    assert (pictures[0].name, sound.name) == ("frame_000000.png", "sound.wav")
    assert np.array_equal([Image.open(picture) for picture in pictures], noise(12, 5, 3))
    assert read_track(sound)[0].shape == (2, 22_050)
    assert list(folder.parent.iterdir()) == [folder]
    assert not exists or folder.stat().st_ino == inode


def test_a_folder_with_files_is_left_alone_even_if_they_come_meanwhile(tmp_path):
    mine = tmp_path / "frames" / "frame_000000.png"
    with pytest.raises(InputError, match="already holds"), open_export(mine.parent, width=2, height=2, frames=1) as out:
        out.write(noise(1, 2, 2))
        mine.parent.mkdir()
        mine.write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        check_export(mine.parent)
    assert (sorted(tmp_path.rglob("*")), mine.read_text()) == ([mine.parent, mine], "mine")


def test_check_export(tmp_path):
    (tmp_path / "a.mov").write_text("source")
    (tmp_path / "link.gif").symlink_to("a.mov")
    (tmp_path / "plain").touch()
    (tmp_path / "folder.mp4").mkdir()
    before = sorted(tmp_path.iterdir())
    causes = {"a.avi": r"\.mp4, \.mov, \.wav, \.gif, \.webp, or in /", "a.mov": "own input", "link.gif": "own input"}
    causes |= {"plain": "is a file", "folder.mp4": "is a folder", "n" * 300: "too long", "a\0": "not a file's"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            check_export(f"{tmp_path}/{name}", [tmp_path / "a.mov"])
    for name in ("a.mp4", "a.gif"):
        with pytest.raises(InputError, match="without loss"):
            check_export(tmp_path / name, lossless=True)
    for name in NAMES:
        check_export(tmp_path / name)
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_names_the_target_and_leaves_what_was_there(tmp_path, name):
    path, limits = tmp_path / name, resource.getrlimit(resource.RLIMIT_FSIZE)
    if path.suffix:
        path.write_text("older")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            export(path, noise(6, 64, 64))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(path) in str(caught.value) and ".part" not in str(caught.value)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"] * bool(path.suffix)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_open(tmp_path, mode):
    (path := tmp_path / "a.mp4").touch()
    path.chmod(mode)
    with open_export(path, width=96, height=64, frames=1) as writer:
        writer.write(noise(1, 64, 96))
        assert not next(tmp_path.glob(".h3-*")).stat().st_mode & 0o777 & ~mode
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_size


def test_a_tilde_is_the_home_folder_everywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in NAMES:
        export(f"~/{name}", counting(2), record={"seed": 1})
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(NAMES)
    assert read_record("~/a.mov") == {"seed": 1}
    assert len(read_clip("~/a.mp4")[0]) == open_footage("~/a.gif").frames == 2
    assert read_track("~/a.wav")[1] == 44_100
    with pytest.raises(InputError, match="own input"):
        check_export(tmp_path / "a.mp4", ["~/a.mp4"])
