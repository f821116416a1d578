"""The Python interface on one rank: progress, cancels, reuse, and what is left after a failure."""

import shutil
import threading
from itertools import groupby

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import h3
from h3.media import read_clip
from h3.record import Record
from tests.support.samples import picture

SMALL = h3.Request(prompt="A red fox", seconds=1.5, steps=2, seed=3)


def open_pipeline(folder, **settings):
    return h3.Pipeline.from_pretrained(folder, device="cpu", **settings)


@pytest.fixture(scope="module")
def pipeline(checkpoint):
    return open_pipeline(checkpoint)


@pytest.fixture(scope="module")
def expected(checkpoint):
    return open_pipeline(checkpoint).generate(SMALL)


def same(clip, other):
    return np.array_equal(clip.frames, other.frames) and np.array_equal(clip.audio, other.audio)


def poisoned(checkpoint, tmp_path, part, name):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    for path in (folder / part).glob("*.safetensors"):
        tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
        if name in tensors:
            tensors[name].view(-1)[0] = torch.nan
            save_file(tensors, path)
    return folder


def test_a_clip_has_the_documented_arrays_and_saves_itself(expected, tmp_path):
    assert (expected.frames.shape, expected.frames.dtype) == ((39, 64, 96, 3), np.uint8)
    assert (expected.audio.shape, expected.audio.dtype) == ((2, 52_000), np.float32)
    frames, audio, rate = read_clip(expected.save(tmp_path / "out.mp4"))
    assert (frames.shape, audio.shape, rate) == (expected.frames.shape, expected.audio.shape, 32_000)
    assert Record.read(tmp_path / "out.mp4") == expected.record


def test_every_stage_counts_up_to_its_total(checkpoint):
    seen = []
    clip = open_pipeline(checkpoint).generate(SMALL, on_progress=seen.append)
    stages = {stage: list(reports) for stage, reports in groupby(seen, lambda progress: progress.stage)}
    assert list(stages) == list(clip.timings) == ["encode", "load", "prepare", "denoise", "decode"]
    for reports in stages.values():
        done = [progress.done for progress in reports]
        assert done == sorted(done)
        assert (done[0], done[-1]) == (0, reports[0].total)
    assert [progress.done for progress in stages["denoise"]] == [0, 1, 2]
    assert (stages["denoise"][0].seconds_left, stages["denoise"][-1].seconds_left) == (None, 0)


@pytest.mark.parametrize("stage", ["encode", "load", "prepare", "denoise", "decode"])
def test_a_cancel_stops_at_once_leaves_no_file_and_spoils_nothing(checkpoint, expected, tmp_path, stage):
    pipeline, cancel, after = open_pipeline(checkpoint), threading.Event(), []

    def watch(progress):
        if cancel.is_set():
            after.append(progress)
        if progress.stage == stage and progress.done:
            cancel.set()

    with pytest.raises(h3.Cancelled):
        pipeline.generate(SMALL, output=tmp_path / "out.mp4", on_progress=watch, cancel=cancel)
    assert (after, list(tmp_path.iterdir())) == ([], [])
    assert same(pipeline.generate(SMALL), expected)


def test_a_new_seed_reuses_the_conditioning_and_a_changed_file_does_not(pipeline, tmp_path):
    picture(96, 64).save(path := tmp_path / "first.png")
    request = SMALL.replace(first_frame=path)
    first, reseeded = pipeline.generate(request), pipeline.generate(request.replace(seed=4))
    assert "encode" not in reseeded.timings
    assert not same(first, reseeded)
    picture(96, 64, seed=1).save(path)
    assert not same(first, pipeline.generate(request))


def test_one_pipeline_switches_between_the_variants(pipeline, checkpoint, expected):
    request = SMALL.replace(references=[picture(64, 64)])
    pipeline.generate(SMALL)
    assert same(pipeline.generate(request), open_pipeline(checkpoint).generate(request))
    assert same(pipeline.generate(SMALL), expected)


def test_text_to_video_needs_no_reference_weights(checkpoint, expected, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model", ignore=shutil.ignore_patterns("transformer_ref"))
    assert same(open_pipeline(folder).generate(SMALL), expected)


def test_a_drawn_seed_is_reported_and_the_mp4_makes_the_clip_again(pipeline, tmp_path):
    clip = pipeline.generate(SMALL.replace(seed=None), output=tmp_path / "out.mp4")
    again = Record.read(tmp_path / "out.mp4").to_request()
    assert again.seed == clip.seed
    assert same(pipeline.generate(again), clip)


@pytest.mark.parametrize(
    ("changes", "output", "cause"),
    [
        ({"first_frame": "absent.png"}, "out.mp4", "absent.png"),
        ({"width": 100, "height": 64}, "out.mp4", "32"),
        ({}, ".", "folder"),
        ({}, "out.png", "must end in .mp4"),
        ({"expand": True}, "out.mp4", "is not set"),
    ],
)
def test_bad_input_is_refused_before_the_weights_are_looked_at(checkpoint, tmp_path, changes, output, cause):
    folder = shutil.copytree(checkpoint, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    expansion = {"url": "http://127.0.0.1:9", "model": "any", "key_variable": "H3_TEST_ABSENT_KEY"}
    with pytest.raises(h3.InputError, match=cause) as caught:
        open_pipeline(folder, expansion=expansion).generate(SMALL.replace(**changes), output=tmp_path / output)
    assert not isinstance(caught.value, h3.CheckpointError)


def test_a_clip_never_replaces_its_own_input(pipeline, tmp_path):
    source = pipeline.generate(SMALL.replace(seconds=2.5)).save(tmp_path / "source.mp4")
    (link := tmp_path / "link.mp4").symlink_to(source)
    before = source.read_bytes()
    with pytest.raises(h3.InputError, match="its own input"):
        pipeline.generate(SMALL.replace(references=[source]), output=link)
    assert source.read_bytes() == before


@pytest.mark.parametrize("change", [{"dtype": "bfloat16"}, {"kernels": "triton"}, {"files": {"variant": "ref2va"}}])
def test_what_was_fixed_at_loading_cannot_change(checkpoint, change):
    pipeline = open_pipeline(checkpoint)
    pipeline.settings = pipeline.settings.replace(**change)
    with pytest.raises(h3.InputError, match=f"`{next(iter(change))}` cannot change"):
        pipeline.generate(SMALL)


@pytest.mark.parametrize(
    ("part", "name", "message"),
    [
        ("transformer", "proj_out.bias", "Step 1 of 2 .* picture"),
        ("transformer", "audio_proj_out.bias", "Step 1 of 2 .* sound"),
        ("text_encoder", "model.language_model.layers.3.mlp.down_proj.weight", "Encoding the prompt"),
    ],
)
def test_nan_stops_the_run_and_says_where(checkpoint, tmp_path, part, name, message):
    with pytest.raises(h3.NonFiniteError, match=message):
        open_pipeline(poisoned(checkpoint, tmp_path, part, name)).generate(SMALL)


def test_a_failed_decode_keeps_the_latents_and_the_old_file(checkpoint, pipeline, expected, tmp_path):
    broken = open_pipeline(poisoned(checkpoint, tmp_path, "vae", "decoder.proj_out.bias"))
    (output := tmp_path / "out.mp4").write_bytes(b"yesterday's clip")
    with pytest.raises(h3.DecodeError, match=r"NaN.*h3 decode") as caught:
        broken.generate(SMALL, output=output)
    assert output.read_bytes() == b"yesterday's clip"
    assert same(pipeline.decode(h3.Latents.load(caught.value.latents), output=output), expected)
    assert Record.read(output).request == expected.record.request


def test_failed_sound_keeps_the_picture_and_says_so(checkpoint, expected, tmp_path):
    folder = poisoned(checkpoint, tmp_path, "audio_vae", "dec_in_proj.bias")
    clip = open_pipeline(folder).generate(SMALL, output=tmp_path / "out.mp4")
    assert np.array_equal(clip.frames, expected.frames)
    assert any("sound failed" in warning for warning in Record.read(tmp_path / "out.mp4").warnings)


def test_approximations_are_logged_and_stored_and_exact_has_none(checkpoint, expected, caplog):
    caplog.set_level("INFO", "h3")
    pipeline = open_pipeline(checkpoint, preset="fastest", attention={"sparse": {"min_rows": 0}})
    clip = pipeline.generate(SMALL.replace(steps=4, short_edge=128))
    names = [
        "FP8 linear layers",
        "8-bit attention",
        "sparse attention (75% dropped)",
        "step cache",
        "INT8 video decoder",
    ]
    assert (clip.record.approximations, expected.record.approximations) == (names, [])
    assert all(name in caplog.text for name in names)
