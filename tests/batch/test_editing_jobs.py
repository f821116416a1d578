"""Batches that change clips and tell stories."""

import errno
import shutil
from unittest.mock import patch

import pytest

import h3
from h3.batch.runner import Outcome
from h3.cli import main
from h3.latents import latents_of
from h3.media import Mp4Writer
from h3.record import Record
from h3.stages.stages import Stages
from tests.batch.folders import clips, hashes, manifest, run, write, write_story
from tests.support.samples import picture

FOX, CAT = {"id": "fox"}, {"id": "cat", "prompt": "A cat"}
FIX = {"id": "fix", "edit": "Fox", "during": "0.3-0.5"}
LONG = {"id": "long", "extend": "out/fix.mp4", "seconds": 0.5}
BIG = {"id": "big", "upscale": "long", "short_edge": 64}
FILM = {"id": "film", "story": "film.toml"}


def made(pipeline, folder, *jobs):
    ended = []
    assert run(pipeline, folder, *jobs, report=ended.append).failed == 0, ended
    return sorted(entry["id"] for entry in ended)


def sampling(**options):
    return patch.object(Stages, "sample", autospec=True, **{"side_effect": Stages.sample} | options)


def test_jobs_give_the_clips_that_python_does_and_know_them_by_their_records(pipeline, tmp_path):
    write_story(tmp_path, "A ball", "A fox")
    picture(32, 32).save(tmp_path / "a.png")
    jobs, out = [BIG, LONG | {"guides": "a.png@0.2"}, FIX, FOX | {"first_frame": "a.png"}, FILM], tmp_path / "out"
    assert run(pipeline, tmp_path, *jobs) == Outcome(5, 0, 0, 0)
    assert [name for name in manifest(tmp_path) if latents_of(out / f"{name}.mp4")] == ["long", "fix", "fox"]
    big = Record.read(out / "big.mp4")
    assert (big.width, big.frames, [edit["kind"] for edit in big.edits]) == (64, 39, ["edit", "extend", "upscale"])
    seeds = {name: entry["seed"] for name, entry in manifest(tmp_path).items()}
    assert seeds["big"] == seeds["long"]
    pipeline.edit(out / "fox.mp4", during=(0.3, 0.5), steps=1, seed=seeds["fix"], output=tmp_path / "own.mp4")
    assert hashes(tmp_path / "own.mp4") == hashes(out / "fix.mp4")

    (out / "manifest.json").unlink()
    write_story(tmp_path, "A cat", "A fox")
    others = [FIX | {"during": "0-0.2"}, FILM, jobs[3]]
    assert run(pipeline, tmp_path, *others, check_only=True) == Outcome(0, 1, 2, 0)
    write_story(tmp_path, "A ball", "A fox")
    assert run(pipeline, tmp_path, *jobs) == Outcome(0, 5, 0, 0)


def test_a_change_remakes_what_depends_on_it_and_nothing_else(quick, pipeline, tmp_path):
    (here := tmp_path / "here").mkdir()
    assert len(made(pipeline, here, FOX, CAT, FIX, LONG, BIG)) == 5
    first, there = clips(here), here.rename(tmp_path / "there")
    assert made(pipeline, there, BIG, LONG, FIX | {"edit": "out/fox.latents.safetensors"}, CAT, FOX) == []
    assert made(pipeline, there, FOX, CAT, FIX, LONG | {"seconds": 1}, BIG) == ["big", "long"]
    assert made(pipeline, there, FOX | {"prompt": "A ball"}, CAT, FIX, LONG, BIG) == ["big", "fix", "fox", "long"]
    assert Record.read(there / "out/big.mp4").request["prompt"] == "A ball"
    assert made(pipeline, there, FOX, CAT, FIX, LONG, BIG) == [] and first.items() <= clips(there).items()


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"edit": "long", "during": "1.7-2"}, "long.mp4, which lasts 1.62 s"),
        ({"edit": "fix", "mask": "wide.png"}, "wide.png"),
        ({"upscale": "big", "short_edge": 64}, "64x64 already"),
        ({"extend": "fox", "guides": "gone.png@0"}, "gone.png"),
        ({"extend": "fox", "loras": "gone"}, "gone"),
        ({"references": ["out/fox.mp4", "gone.png"]}, "gone.png"),
        ({"extend": "fxo"}, "neither a job's id nor a file"),
        ({"extend": "cat"}, "Name one, such as 'cat-1'"),
        ({"extend": "wide.png"}, "both a job's id and a file"),
    ],
)
def test_a_fault_is_found_before_the_source_is_made(pipeline, tmp_path, job, cause):
    picture(96, 32).save(tmp_path / "wide.png")
    jobs, ended = [job | {"id": "bad"}, FOX, FIX, LONG, BIG, CAT | {"takes": 2}, {"id": "wide.png"}], []
    with sampling(side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run(pipeline, tmp_path, *jobs, {"id": "next", "upscale": "bad"}, report=ended.append)
    assert [entry["id"] for entry in ended] == ["bad", "next"] and cause in ended[0]["error"]


def test_an_edit_never_replaces_its_source(quick, pipeline, tmp_path):
    run(pipeline, tmp_path, FOX)
    before = clips(tmp_path)
    assert run(pipeline, tmp_path, FIX | FOX).failed == 1 and clips(tmp_path) == before
    assert "its own input" in manifest(tmp_path)["fox"]["error"]


def test_a_video_of_the_users_counts_by_its_content(quick, pipeline, tmp_path):
    run(pipeline, tmp_path, FOX, CAT)
    for name, count in (("fox", 1), ("fox", 0), ("cat", 1)):
        shutil.copy(tmp_path / f"out/{name}.mp4", tmp_path / "own.mp4")
        assert run(pipeline, tmp_path, FIX | {"edit": "own.mp4"}) == Outcome(count, 1 - count, 0, 0)


def test_a_story_resumes_from_its_windows_and_keeps_its_seed_through_a_change(quick, pipeline, tmp_path):
    def killed_at_the_fox(stages, job, sample=Stages.sample):
        if job.request.prompt == "A fox":
            raise KeyboardInterrupt
        return sample(stages, job)

    def sampled():
        with sampling() as sample:
            assert run(pipeline, tmp_path, FILM).made == 1
        return [call.args[1].request.prompt for call in sample.call_args_list]

    write_story(tmp_path, "A ball", "A fox", "A cat")
    with sampling(side_effect=killed_at_the_fox), pytest.raises(KeyboardInterrupt):
        run(pipeline, tmp_path, FILM)
    assert sampled() == ["A fox", "A cat"]
    write_story(tmp_path, "A ball", "A dog", "A cat")
    assert sampled() == ["A dog"]
    (tmp_path / "out/film.mp4").unlink()
    assert len(sampled()) == 3


def test_an_edit_whose_decode_failed_still_has_its_sources_frames(pipeline, tmp_path):
    run(pipeline, tmp_path, FOX, FIX)
    with patch.object(Mp4Writer, "write", side_effect=OSError(errno.EIO, "Input/output error")):
        again = FIX | {"id": "again", "seed": manifest(tmp_path)["fix"]["seed"]}
        assert run(pipeline, tmp_path, FOX, FIX, again).failed == 1
    with patch.object(pipeline, "decode", side_effect=AssertionError("The source's frames are left out.")):
        assert made(pipeline, tmp_path, FOX, FIX, again) == ["again"]
    found = clips(tmp_path)
    assert found["again.mp4"] == found["fix.mp4"] and not list(tmp_path.glob("out/again*.safetensors"))


def test_latents_from_before_a_picture_changed_do_not_pass_for_the_new_clips(pipeline, tmp_path):
    job = FOX | {"first_frame": "a.png", "seed": 1}
    picture(32, 32).save(tmp_path / "a.png")
    with patch.object(Mp4Writer, "write", side_effect=OSError(errno.EIO, "Input/output error")):
        run(pipeline, tmp_path, job)
    old = h3.Latents.load(tmp_path / "out/fox.latents.safetensors")
    picture(32, 32, seed=1).save(tmp_path / "a.png")
    assert run(pipeline, tmp_path, job, keep_latents=True).made == 1
    new = h3.Latents.load(latents_of(tmp_path / "out/fox.mp4"))
    assert new.record == old.record and not new.video.equal(old.video)


def test_more_takes_add_to_those_that_are_made(quick, tmp_path, capsys):
    write(tmp_path, FOX)
    command = ["batch", str(tmp_path / "jobs.jsonl"), "--out-dir", str(tmp_path / "out"), "--model", "demo"]
    for takes, said in (("2", "2 made, 0 finished"), ("3", "1 made, 2 finished")):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--takes", takes])
        assert said in capsys.readouterr().out
    assert len({Record.read(tmp_path / f"out/fox-{take}.mp4").request["seed"] for take in (1, 2, 3)}) == 3


def test_a_clip_is_finished_though_its_latents_cannot_be_saved_again(quick, pipeline, tmp_path, caplog):
    def save(latents, path, of=None, save=h3.Latents.save):
        if of:
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(latents, path)

    with patch.object(h3.Latents, "save", save):
        assert run(pipeline, tmp_path, FOX, keep_latents=True) == Outcome(1, 0, 0, 0)
    assert f"its latents stay in {latents_of(tmp_path / 'out/fox.mp4')}" in caplog.text
