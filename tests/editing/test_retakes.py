"""`edit`: what is asked for changes, and all else is the source's, bit for bit."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import h3
from h3.media import open_footage, read_clip
from h3.record import Record
from tests.editing.takes import REQUEST, changed, ends, shown, write_foreign
from tests.support import loras
from tests.support.samples import picture, stereo

SPAN = {"during": (0.8, 1.2), "seed": 2}  # frames 19 to 28, which latents 6 to 8 hold with 18 to 29
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def edited(pipe, take):
    return pipe.edit(take, **SPAN)


def test_only_the_span_changes(take, edited):
    assert ends(changed(edited.latents.video, take.latents.video, 1)) == (6, 9)
    assert ends(changed(edited.latents.audio, take.latents.audio, 1)) == (32, 48)
    assert ends(changed(edited.frames, take.frames)) == (18, 30)
    first, end = ends(changed(edited.audio[:, :74_400], take.audio, 1))
    assert 25_600 <= first < 25_605 and 38_395 < end <= 38_400
    (entry,) = edited.record.edits
    assert (entry["kind"], entry["picture"], entry["sound"], entry["sigma"]) == ("edit", [0.75, 1.25], [0.8, 1.2], 1)
    assert entry["source_request"] == take.record.request


def test_the_new_frames_are_those_of_a_whole_decode(pipe, edited):
    assert np.array_equal(pipe.decode(edited.latents).frames[18:30], edited.frames[18:30])


@pytest.mark.parametrize("kind", ["latents", "latents file", "MP4 with latents"])
def test_a_take_in_any_form_gives_the_same_edit(pipe, take, saved, edited, kind):
    source = {"latents": take.latents, "latents file": saved.with_suffix(".latents.safetensors")}.get(kind, str(saved))
    clip = pipe.edit(source, **SPAN)
    assert np.array_equal(clip.frames, edited.frames) and np.array_equal(clip.audio, edited.audio)


def test_an_mp4_beside_another_takes_latents_is_encoded(pipe, take, saved, edited):
    edited.latents.save("take.latents.safetensors")
    clip = pipe.edit(shutil.copy(saved, "take.mp4"), **SPAN)
    assert "belongs to another clip" in clip.warnings[0]
    assert ends(changed(clip.frames, shown(saved))) == (18, 30)
    assert clip.record.source_pixels and clip.record.request["prompt"] == "A fox."


@pytest.mark.parametrize("keep", ["picture", "sound"])
def test_one_stream_is_kept(pipe, take, keep):
    clip = pipe.edit(take, keep=keep, seed=2)
    same = np.array_equal(clip.frames, take.frames), np.array_equal(clip.audio, take.audio)
    same_latents = (
        torch.equal(clip.latents.video, take.latents.video),
        torch.equal(clip.latents.audio, take.latents.audio),
    )
    assert same == same_latents == (keep == "picture", keep == "sound")


def test_full_strength_is_a_fresh_take_and_less_shows_its_sigma(pipe, take):
    assert np.array_equal(pipe.edit(take, strength=1, seed=1).frames, take.frames)
    entry = pipe.edit(take, strength=0.1, steps=10).record.edits[-1]
    assert (entry["steps"], round(entry["sigma"], 2)) == (1, 0.57)


def test_only_what_is_under_the_mask_changes(pipe, take):
    mask = np.zeros((64, 128), np.uint8)
    mask[:32, 72:] = 255
    Image.fromarray(mask).save("mask.png")
    clip = pipe.edit(take, mask="mask.png", **SPAN)
    assert [ends(changed(clip.frames, take.frames, axis)) for axis in range(3)] == [(18, 30), (0, 16), (36, 64)]
    assert [ends(changed(clip.latents.video, take.latents.video, axis)) for axis in (2, 3)] == [(0, 1), (2, 4)]
    assert np.array_equal(clip.audio, take.audio)


def test_a_foreign_video_keeps_its_pixels_and_samples_through_every_change(pipe, foreign):
    pixels, samples = shown(foreign)[:, :40, :74], open_footage(foreign).sound(48_000)
    first = pipe.edit(foreign, "A kite.", output="first.mov", keep_latents=True, **SPAN)
    assert first.sample_rate == 48_000 and ends(changed(first.frames, pixels)) == (18, 30)
    assert set(changed(first.audio, samples, 1)) <= set(range(38_400, 57_600))

    second = pipe.edit(first, during="0-0.2")
    assert ends(changed(second.frames, first.frames)) == (0, 5) and changed(second.audio, first.audio, 1)[-1] < 9_600
    from_file = pipe.edit("first.mov", during="0-0.2", seed=second.seed)
    assert ends(changed(from_file.frames, shown("first.mov"))) == (0, 5)
    assert np.array_equal(from_file.audio, second.audio)
    assert "only approximate" in pipe.edit("first.latents.safetensors", during="0-0.2").warnings[0]

    longer = pipe.extend(second, seconds=0.5)
    assert longer.frames.shape == (36 + 17, 40, 74, 3) and longer.audio.shape == (2, 53 * 2_000)
    assert np.array_equal(longer.frames[:36], second.frames) and np.array_equal(longer.audio[:, :72_000], second.audio)
    assert [entry["kind"] for entry in longer.record.edits] == ["edit", "edit", "extend"]

    last = pipe.edit(longer, during="2-")  # its latents have 3 frames of padding before its first
    assert ends(changed(last.frames, longer.frames)) == (48, 53) and changed(last.audio, longer.audio, 1)[0] >= 95_000


def test_a_silent_video_stays_silent_until_sound_is_asked_for(pipe, tmp_path):
    silent = write_foreign(tmp_path / "silent.mov", 25, size=(32, 32))
    pipe.edit(silent, "A kite.", during="0-0.2", output="once.mp4")
    assert not pipe.edit("once.mp4", during="0.3-0.6").audio.any()
    voiced = pipe.edit(silent, "Wind.", keep="picture")
    assert np.array_equal(voiced.frames, shown(silent)) and voiced.audio.std() > 1e-3
    assert abs(voiced.audio.shape[1] - 20 * 32_000 / 24) < 1


def test_a_rotated_video_is_edited_upright(pipe, tmp_path):
    turned = write_foreign(
        tmp_path / "turned.mov", 25, size=(64, 32), matrix=[0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30]
    )
    clip = pipe.edit(turned, "A kite.", during="0-0.2")
    assert clip.frames.shape[1:3] == (64, 32) and ends(changed(clip.frames, shown(turned))) == (0, 5)


def test_a_long_video_is_edited_through_a_window(pipe, tmp_path, jobs):
    film = write_foreign(tmp_path / "film.mov", 100, size=(32, 32), fps=6, rate=8_000)
    clip = pipe.edit(film, "A kite.", during="10-10.5", context=0.5, output="out.mp4")
    assert [(job.inputs.start, job.inputs.frames) for job in jobs] == [(221, 56)]
    assert ends(changed(clip.frames, shown(film))) == (239, 255)
    assert set(changed(clip.audio, open_footage(film).sound(8_000), 1)) <= set(range(80_000, 84_000))
    assert len(read_clip("out.mp4")[0]) == 400


def test_a_users_own_track_outlives_retakes(pipe):
    track = h3.Sound(stereo(60_000), 48_000)
    clip = pipe.generate(REQUEST.replace(seconds=0.9, sound=track))
    for change in ({"during": "0.2-0.6"}, {"strength": 0.5}):
        clip = pipe.edit(clip, **change)
        assert np.array_equal(clip.audio, track.samples[:, :44_000])


def test_a_clip_whose_reference_and_lora_have_gone_is_changed_without_them(pipe, checkpoint, tmp_path, jobs):
    picture(32, 32).save("face.png")
    kept, lost = (loras.write_lora(loras.draw(checkpoint, only="to_q"), tmp_path / f"{n}.safetensors") for n in "ab")
    request = REQUEST.replace(seconds=0.9, references="face.png", reference_short_edge=32, loras=[kept, f"{lost}:0.5"])
    latents = pipe.sample(request)
    pipe.edit(latents, keep="picture")
    Path("face.png").unlink(), Path(lost).unlink()
    warnings = pipe.edit(latents, keep="picture").warnings
    assert [(job.request.task, len(job.request.loras)) for job in jobs[1:]] == [("ref2va", 2), ("t2va", 1)]
    assert "without its references" in warnings[0] and "without its LoRA b.safetensors" in warnings[1]


def test_files_of_format_1_can_be_edited(pipe):
    old, like = h3.Latents.load(STORED / "1.latents.safetensors"), pipe.encode(shutil.copy(STORED / "1.mp4", "old.mp4"))
    clip = pipe.edit(replace(old, video=like.video, audio=like.audio), during="0-0.1")  # the file's own only count up
    assert clip.record.request["prompt"] == 'A kite, "凧"' and "without its first frame" in " ".join(clip.warnings)
    shutil.copy(STORED / "1.latents.safetensors", "old.latents.safetensors")
    clip = pipe.edit("old.mp4", during="0-0.1", output="new.mp4")
    assert "do not fit" in clip.warnings[0] and "The video itself is used" in clip.warnings[0]
    assert ends(changed(clip.frames, shown("old.mp4"))) == (0, 5)
    assert Record.read("new.mp4").edits[0]["source_request"] == old.record.request


def test_encoding_in_batches_equals_one_call(pipe, tmp_path):
    video = write_foreign(tmp_path / "a.mov", 141, size=(32, 32), fps=24)
    latents = pipe.encode(video)
    assert torch.equal(latents.video, pipe.models.video_vae.encode(shown(video), pipe.models.tensors["vae"]))
