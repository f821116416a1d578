import io
import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from h3 import InputError, Sound
from h3.media import audio_fault
from h3.media.sound import convert_sound
from tests.media.samples import click, load, noise, pitch, tone, write


def level(channel):
    return float(np.sqrt(2 * np.mean(channel[4000:-4000] ** 2)))


@pytest.mark.parametrize(
    ("suffix", "codec", "rate"),
    [
        ("wav", "pcm_u8", 8_000),
        ("wav", "pcm_s16le", 24_000),
        ("wav", "pcm_s24le", 96_000),
        ("wav", "pcm_f32le", 48_000),
        ("wav", "pcm_f64le", 44_100),
        ("wav", "pcm_mulaw", 8_000),
        ("aiff", "pcm_s16be", 22_050),
        ("flac", "flac", 44_100),
        ("mp3", "libmp3lame", 44_100),
        ("m4a", "aac", 48_000),
        ("ogg", "libopus", 48_000),
        ("webm", "libopus", 48_000),
    ],
)
def test_pitch_level_and_sides_survive(tmp_path, suffix, codec, rate):
    stereo = np.stack([tone(440, 1, rate), tone(660, 1, rate)])
    item, _ = load(write(tmp_path / f"a.{suffix}", sound=stereo, audio={"codec": codec, "rate": rate}))
    assert (item.role, item.samples.dtype) == ("sound", np.float32)
    assert [pitch(channel) for channel in item.samples] == [440, 660]
    assert [level(channel) for channel in item.samples] == pytest.approx([0.5, 0.5], abs=0.03)
    assert 32_000 <= item.samples.shape[1] < 32_700  # AAC pads its last frame


def test_mono_keeps_its_level_on_both_sides(tmp_path):
    mono = tone(440, 1, 32_000)
    for reference in (write(tmp_path / "a.wav", sound=mono, audio={"codec": "pcm_f32le"}), Sound(mono, 32_000)):
        assert np.array_equal(load(reference)[0].samples, [mono, mono])


@pytest.mark.parametrize(
    ("suffix", "codec"), [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("flac", "flac"), ("m4a", "aac")]
)
@pytest.mark.parametrize("start", [0, 1.37])
def test_a_click_keeps_its_time(tmp_path, suffix, codec, start):
    path = write(tmp_path / f"a.{suffix}", sound=click(2, 1.5, 44_100), audio={"codec": codec, "rate": 44_100})
    assert abs(load({"path": path, "start": start})[0].samples[0].argmax() - (1.5 - start) * 32_000) <= 2


@pytest.mark.parametrize("kind", ["5.1", "7.1", "unlabelled", "object"])
def test_surround_keeps_sides_and_dialogue_and_drops_the_lfe(tmp_path, kind):
    channels = np.zeros((8 if kind == "7.1" else 6, 32_000), np.float32)
    channels[:6] = [tone(hertz, 1, 32_000) for hertz in (300, 400, 500, 60, 700, 800)]
    if kind == "unlabelled":
        with wave.open(str(reference := tmp_path / "a.wav"), "wb") as file:
            file.setparams((6, 2, 32_000, 0, "NONE", ""))
            file.writeframes((channels.T * 32767).astype("i2").tobytes())
    elif kind == "object":
        reference = Sound(channels, 32_000)
    else:
        reference = write(tmp_path / "a.m4a", sound=channels, audio={"layout": kind, "codec": "aac"})
    item, warnings = load(reference)
    spectra = np.abs(np.fft.rfft(item.samples[:, :32_000])) / 16_000
    heard = [[hertz for hertz in (60, 300, 400, 500, 700, 800) if side[hertz] > 0.05] for side in spectra]
    assert heard == [[300, 500, 700], [400, 500, 800]]
    assert "mixed down to stereo" in warnings


def test_a_gap_in_the_track_is_silence(tmp_path):
    path = write(tmp_path / "a.mkv", sound=click(2, 1.5, 32_000), audio={"codec": "pcm_s16le", "gap": 0.5})
    item, warnings = load(path)
    assert item.samples[0].argmax() == 64_000
    assert "gaps" in warnings


@pytest.mark.parametrize("side", [32, 700])  # the larger cover is more than FFmpeg probes
def test_an_mp3_with_cover_art_is_a_sound(tmp_path, side):
    Image.fromarray(noise(side, side)).save(cover := io.BytesIO(), "PNG", compress_level=0)
    body = b"\0image/png\0\3\0" + cover.getvalue()
    frame = b"APIC" + len(body).to_bytes(4, "big") + b"\0\0" + body
    tag = b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
    path = write(tmp_path / "a.mp3", sound=tone(440, 1, 32_000), muxer={"id3v2_version": "0"}, audio={"codec": "mp3"})
    path.write_bytes(tag + path.read_bytes())
    item, _ = load(path)
    assert (item.role, item.frames, pitch(item.samples[0])) == ("sound", None, 440)


def test_a_wav_from_a_pipe_has_no_length_in_its_header(tmp_path):
    data = bytearray(write(tmp_path / "a.wav", sound=tone(440, 1, 32_000), audio={"codec": "pcm_s16le"}).read_bytes())
    at = data.index(b"data") + 4
    data[4:8] = data[at : at + 4] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert load(tmp_path / "a.wav")[0].samples.shape == (2, 32_000)


def test_float_samples_that_are_not_numbers_or_not_at_full_scale_one(tmp_path):
    loud, broken = tone(440, 1, 32_000) * 30_000, np.full(32_000, np.nan, np.float32)
    for form in (
        lambda s: Sound(s, 32_000),
        lambda s: write(tmp_path / "a.wav", sound=s, audio={"codec": "pcm_f32le"}),
    ):
        item, warnings = load(form(loud))
        assert np.abs(item.samples).max() == 1 and "turned down" in warnings
        with pytest.raises(InputError, match="NaN"):
            load(form(broken))


def test_resampling_does_not_alias():
    assert level(convert_sound(tone(21_000, 1, 48_000)[None], 48_000, 32_000, print)[0]) < 0.001


@given(st.integers(1, 5000), st.sampled_from([8_000, 11_025, 32_000, 44_100, 192_000]))
def test_resampling_keeps_the_duration(count, rate):
    assert convert_sound(np.ones((1, count)), rate, 32_000, print).shape == (2, -(-count * 32_000 // rate))


@pytest.mark.parametrize(
    ("values", "word"),
    [([0, 0], "silent"), ([1e-6, -1e-6], "silent"), ([-1, -1], "constant"), ([0.5, np.nan], "NaN"), ([], "empty")],
)
def test_audio_faults_are_named(values, word):
    assert word in audio_fault(np.array([values * 100] * 2, np.float32))


def test_a_quiet_sound_on_one_side_is_no_fault():
    assert audio_fault(np.stack([tone(440, 1, 32_000) / 100, np.zeros(32_000)])) is None
