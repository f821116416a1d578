"""`extend` and `story`."""

import random
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import h3
from h3.clip import LongClip
from h3.core.timeline import sound_at
from h3.editing.film_plan import plan_story
from h3.latents import Latents
from h3.media import audio_fault, open_export, read_clip
from h3.models.encoders import audio_vae
from h3.record import Record
from h3.stages.stages import Stages
from tests.editing.takes import names, shown
from tests.support.clips import open_model
from tests.support.samples import picture, stereo

SIZE = {"width": 32, "height": 32}


def story(*prompts, **fields):
    """A prompt in lower case continues the shot before."""
    shots = [{"prompt": text, "seconds": 0.9, "join": "continue" if text.islower() else "cut"} for text in prompts]
    return h3.Story(shots=shots, **SIZE | fields)


def test_an_extension_starts_from_the_takes_end_and_leaves_its_latents(pipe, take, jobs, tmp_path):
    clip = pipe.extend(take, seconds=0.5, output="out.mp4")
    (tail,) = jobs[0].inputs.media
    assert np.array_equal(tail.latents.video, take.latents.video[:, -7:]) and tail.frame == 0
    assert np.array_equal(tail.latents.audio, take.latents.audio[:, -36:])
    assert torch.equal(clip.latents.video[:, :17], take.latents.video)
    assert torch.equal(clip.latents.audio[:, :93], take.latents.audio)
    assert len(clip.frames) == 73 and np.array_equal(clip.frames[:51], take.frames[:51])
    assert np.array_equal(pipe.decode(clip.latents).frames, clip.frames) and names(tmp_path) == ["out.mp4"]


def test_an_extension_is_made_to_a_track_that_follows_the_takes_own_sound(pipe, foreign, jobs):
    track = h3.Sound(stereo(20_000, 300, 700), 48_000)
    clip = pipe.extend(foreign, "A kite.", seconds=0.5, sound=track)
    assert np.array_equal(clip.frames[:36], shown(foreign)[:, :40, :74])
    assert np.array_equal(clip.audio[:, :92_000], np.hstack([stereo(72_000), track.samples]))
    # The window starts at frame 17 of the padded take, or latent 28 of its sound; the padding is 3 frames.
    assert np.array_equal(jobs[0].inputs.track.original.samples[:, :64_400], clip.audio[:, 28 * 1_200 - 6_000 : 92_000])
    assert np.allclose(clip.audio[:, 92_000], track.samples[:, -1], atol=1e-6)  # no click
    assert clip.audio[:, 93_000:].std() > 1e-3


def stopping_in(window):
    stop = threading.Event()
    return {"cancel": stop, "on_progress": lambda now: now.window and now.window[0] == window and stop.set()}


@pytest.mark.parametrize("seed", [None, 3])
def test_a_stopped_story_resumes_to_the_same_bytes(pipe, checkpoint, jobs, seed):
    told = story("Dawn", "noon", "Dusk", seed=seed)
    with pytest.raises(h3.Cancelled):
        pipe.story(told, output="a.mp4", **stopping_in(3))
    jobs.clear()
    resumed = open_model(checkpoint, steps=1).story(told, output="a.mp4")
    assert [job.request.prompt for job in jobs] == ["Dusk"]
    pipe.story(told.replace(seed=resumed.seed), output="b.mp4")
    assert len(jobs) == 4 and Path("a.mp4").read_bytes() == Path("b.mp4").read_bytes()


def test_a_stopped_extension_resumes_and_leaves_a_storys_folder_alone(pipe, take, jobs, tmp_path):
    (tmp_path / "a.windows").mkdir()
    (tmp_path / "a.windows" / "seed.txt").write_text("5")
    stop = threading.Event()
    with pytest.raises(h3.Cancelled):
        pipe.extend(
            take, seconds=0.5, output="a.mp4", cancel=stop, on_progress=lambda now: now.stage == "decode" and stop.set()
        )
    assert pipe.extend(take, seconds=0.5, output="a.mp4").seed == jobs[0].seed and len(jobs) == 1
    assert names(tmp_path) == ["a.mp4", "a.windows"] and names(tmp_path / "a.windows") == ["seed.txt"]


def test_only_what_depends_on_a_change_is_made_again(pipe, jobs, monkeypatch):
    def made(*prompts):
        jobs.clear()
        clip = pipe.story(story(*prompts, seed=1, folder="kept"))
        return [job.request.prompt for job in jobs], clip

    assert made("Dawn", "noon", "Dusk", "night")[0] == ["Dawn", "noon", "Dusk", "night"]
    assert made("Sunrise", "noon", "Dusk", "night")[0] == ["Sunrise", "noon"]
    assert made("Dawn", "noon", "tea", "Dusk", "night")[0] == ["tea"]
    monkeypatch.setattr(pipe, "settings", pipe.settings.replace(mp4={"crf": 30}))
    again, clip = made("Dawn", "noon", "Dusk", "night")
    assert again == [] and clip.record.settings["mp4"]["crf"] == 30
    monkeypatch.setattr(pipe, "settings", pipe.settings.replace(steps=2))
    assert made("Dawn")[0] == ["Dawn"]


@pytest.mark.parametrize(("first", "then"), [(8, 16), (16, 8)])
def test_another_decoder_samples_nothing_again_and_gives_its_own_film(pipe, jobs, monkeypatch, first, then):
    def made(bits, folder):
        jobs.clear()
        monkeypatch.setattr(pipe, "settings", pipe.settings.replace(decoder_bits=bits))
        return pipe.story(story("Dawn", seed=1, folder=folder))

    made(first, "kept")
    again = made(then, "kept")
    assert jobs == []
    fresh = made(then, "other")
    assert np.array_equal(again.frames, fresh.frames)
    assert again.record.approximations == fresh.record.approximations == ["INT8 video decoder"] * (then == 8)


def test_a_window_is_made_again_if_it_is_damaged_or_its_guide_has_changed(pipe, jobs):
    told = h3.Story(shots=[{"prompt": "Dawn", "seconds": 0.9, "guides": "a.png@0"}], seed=1, folder="kept", **SIZE)
    picture(32, 32).save("a.png")
    first = pipe.story(told)
    (window,) = Path("kept").iterdir()
    window.write_bytes(window.read_bytes()[:-9])
    assert np.array_equal(pipe.story(told).frames, first.frames)
    picture(32, 32, seed=1).save("a.png")
    assert not np.array_equal(pipe.story(told).frames, first.frames) and len(jobs) == 3


def test_sound_stays_with_the_picture_in_any_story(pipe, monkeypatch):
    """Each window's latents are filled with their times in its scene, and the joined ones must give the film's."""

    def sample(stages, job):
        start, count = job.inputs.start, job.geometry.latent_frames(job.inputs.frames)
        video = (start // 17 * 5 + torch.arange(float(count))).view(1, -1, 1, 1).expand(8, -1, 2, 2)
        audio = (sound_at(start) + torch.arange(float(job.inputs.audio_latents))).view(1, -1, 1).expand(2, -1, channels)
        return Latents(video, audio, Record("m", {}, {}, 32, 32, job.inputs.frames))

    channels, draw = pipe.models.configs.part("audio_vae")["latent_channels"], random.Random(0)
    monkeypatch.setattr(Stages, "sample", sample)
    monkeypatch.setattr(Stages, "decode", lambda stages, latents, output: stages.check_latents(latents) or latents)
    for _ in range(25):
        shots = [
            {
                "prompt": "A",
                "seconds": draw.choice([1, 3, 30]) * draw.random(),
                "join": draw.choice(["cut", "continue"]),
            }
            for _ in range(draw.randint(1, 8))
        ]
        told = h3.Story(shots=shots, seed=1, **SIZE)
        film, plan = pipe.story(told), plan_story(told, 1, pipe.models.configs.geometry)
        cuts = np.unique([window.scene_start for window in plan.windows])
        for times, starts, slack in (
            (film.video[0, :, 0, 0], cuts // 17 * 5, 0),
            (film.audio[0, :, 0], np.rint(cuts * 5 / 3), 1),
        ):
            places = np.arange(len(times))
            assert np.abs(times.numpy() + starts[np.searchsorted(starts, places, "right") - 1] - places).max() <= slack
        assert abs(film.audio.shape[1] / 40 - plan.frames / 24) < 1 / 24


def test_a_story_is_made_to_its_track_and_carries_it(pipe, jobs):
    track = h3.Sound(stereo(200_000) * np.linspace(0, 1, 200_000, dtype=np.float32), 48_000)
    clip = pipe.story(story("Dawn", "noon", "Dusk", sound=track), output="out.mov")
    assert np.array_equal(clip.audio, track.samples[:, : len(clip.frames) * 2_000])
    assert np.abs(read_clip("out.mov")[1] - clip.audio).max() < 1e-6
    assert sum("cut to the clip's length" in line for line in clip.warnings) == 1
    for job, start in zip(jobs, (0, 0, round(clip.record.edits[0]["starts"][2] * 24) * 2_000), strict=True):
        assert np.array_equal(job.inputs.track.original.samples[:, :9_000], track.samples[:, start : start + 9_000])


def test_a_long_film_is_decoded_only_when_its_frames_are_wanted(pipe, monkeypatch):
    clip = pipe.story(h3.Story(shots=[{"prompt": "Dawn", "seconds": 15.5}], **SIZE))
    assert isinstance(clip, LongClip) and "frames" not in vars(clip) and clip.record.edits[0]["windows"] == 2
    clip.save("out.mov", lossless=True)
    assert np.array_equal(read_clip("out.mov")[0], clip.frames) and len(clip.frames) == 379

    assert clip.latents.audio.shape[1] > audio_vae._PIECE
    monkeypatch.setattr(audio_vae, "_PIECE", 10**6)
    np.testing.assert_allclose(pipe.decode(clip.latents, output="out.wav").audio, clip.audio, atol=1e-5)


def test_a_films_sound_is_checked_and_written_without_a_copy():
    audio = stereo(20 * 32_000)
    tracemalloc.start()
    try:
        assert audio_fault(audio) is None
        with open_export("out.wav", width=2, height=2, frames=20 * 24, audio=audio):
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < audio.nbytes / 4
