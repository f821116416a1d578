"""Guides, and a user's own sound."""

import numpy as np
import pytest
import torch

import h3
from h3.core.layout import Given, build_layout
from h3.media import read_clip
from tests.editing.takes import REQUEST
from tests.media.samples import prepare, write
from tests.support.samples import frames, picture, stereo

SHORT = REQUEST.replace(seconds=0.9, width=32)


def positions(*given):
    return build_layout(torch.ones(5, dtype=torch.int64), given, (7, 1, 1), 37, (1, 2, 2)).positions


def test_guides_at_the_ends_lie_where_keyframes_do():
    guides = [h3.Guide(picture(32, 32), at) for at in (0, "end")]
    first, last = (item.frame for item in prepare(guides=guides, seconds=0.9).media)
    keyframes = positions(Given("first", (1, 1, 1), 0, 0), Given("last", (1, 1, 1), 0, 0))
    torch.testing.assert_close(
        positions(Given("guide", (1, 1, 1), 0, first), Given("guide", (1, 1, 1), 0, last)), keyframes
    )


def test_a_guide_counts_from_after_the_references():
    assert positions(Given("guide", (1, 1, 1), 0, 9), Given("picture", (1, 1, 1), 0, 0))[5, 0] == pytest.approx(21)


@pytest.mark.parametrize(("given", "at", "used"), [(3, 0, 1), (30, 0, 22), (60, 1, 22), (60, -0.2, 5)])
def test_a_clip_is_cut_to_whole_chunks_that_fit(given, at, used):
    inputs = prepare(guides=h3.Guide(h3.Video(frames(given, 32, 32)), at), seconds=56 / 24)
    assert len(inputs.media[0].frames) == used and f"only its first {used} frames" in " ".join(inputs.warnings)
    assert inputs.labels == []


@pytest.mark.parametrize(
    ("guide", "words"),
    [("a.png", "FILE@SECONDS"), ("a.png@soon", "a time in seconds"), ("a.png@-9", "outside the clip")],
)
def test_a_bad_guide(guide, words):
    picture(8, 8).save("a.png")
    with pytest.raises(h3.InputError, match=words):
        prepare(guides=guide)


def test_a_short_track_is_held_at_every_step_and_continued(pipe):
    tones, seen = stereo(14_400), []
    request = SHORT.replace(sound=h3.Sound(tones, 32_000), steps=3)
    clip = pipe.generate(request, on_step=lambda now: seen.append(now.audio.clone()))
    encoded = pipe.models.audio_vae.encode(tones, pipe.models.tensors["audio_vae"])
    assert len(seen) == 3 and all(torch.equal(audio[:, :18], encoded) for audio in seen)
    assert not torch.equal(seen[0][:, 18], seen[1][:, 18])
    assert np.array_equal(clip.audio[:, :14_400], tones) and clip.audio[:, 15_000:].std() > 1e-3
    assert "the model goes on from there" in " ".join(clip.warnings)
    other = pipe.sample(request.replace(sound=h3.Sound(stereo(14_400, 200, 3_000), 32_000)))
    assert (other.video - clip.latents.video).abs().max() > 1e-3


def test_the_mp4_carries_the_users_own_sound(pipe, tmp_path):
    song = write(tmp_path / "song.wav", sound=stereo(88_200), audio={"codec": "pcm_f32le", "rate": 44_100})
    clip = pipe.generate(SHORT.replace(sound=song), output="out.mp4", keep_latents=True)
    _, heard, rate = read_clip("out.mp4")
    assert rate == 44_100 and np.array_equal(clip.audio, stereo(40_425))
    assert (heard - clip.audio).std() < 0.01  # AAC's own loss
    assert "song.wav: cut to the clip's length" in " ".join(clip.warnings)
    song.unlink()
    assert np.array_equal(pipe.decode(h3.Latents.load("out.latents.safetensors")).audio, clip.audio)
