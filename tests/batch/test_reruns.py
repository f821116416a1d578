"""What earlier runs left outlives a bad rerun, and is used."""

import errno
import shutil
from unittest.mock import patch

import numpy as np
import pytest

import h3
from h3.batch.history import without
from h3.batch.runner import Outcome
from h3.cli import main
from h3.latents import latents_of
from h3.media import Mp4Writer, read_record
from h3.record import Record
from tests.batch.folders import clips, hashes, inputs_of, manifest, retouch, run
from tests.support.loras import draw, write_lora
from tests.support.samples import picture

A, OTHER = {"id": "a"}, {"id": "other", "steps": 0}


def failing_writes(error=None):
    return patch.object(Mp4Writer, "write", side_effect=error or OSError(errno.EIO, "Input/output error"))


def no_sampling(pipeline):
    return patch.object(pipeline, "generate", side_effect=AssertionError("It was sampled again."))


def fail_to_decode(pipeline, folder, job):
    with failing_writes():
        assert run(pipeline, folder, job) == Outcome(0, 0, 1, 0)
    return h3.Latents.load(folder / "out" / manifest(folder)["a"]["latents"]).record.request["seed"]


def recover(folder):
    with pytest.raises(SystemExit, match="0"):
        main(["decode", str(folder / "out/a.latents.safetensors"), "--device", "cpu"])


def test_a_finished_clip_outlives_every_rerun_that_does_not_replace_it(quick, pipeline, tmp_path):
    picture(32, 32).save(still := tmp_path / "a.png")
    job = A | {"first_frame": "a.png"}
    run(pipeline, tmp_path, job)
    finished = manifest(tmp_path)["a"]

    def is_still_finished():
        with no_sampling(pipeline):
            outcome = run(pipeline, tmp_path, job)
        return outcome == Outcome(0, 1, 0, 0) and without(manifest(tmp_path)["a"], "earlier") == finished

    moved = still.rename(tmp_path / "moved.png")
    assert run(pipeline, tmp_path, job) == run(pipeline, tmp_path, job) == Outcome(0, 0, 1, 0)
    assert manifest(tmp_path)["a"]["state"] == "failed"
    moved.rename(still)
    assert is_still_finished()

    for slip in ({"secnods": 1}, {"loras": "gone.safetensors"}):
        assert run(pipeline, tmp_path, job | slip).failed == 1
        run(pipeline, tmp_path, OTHER)  # and its line is taken out for a while
        assert is_still_finished()

    fail_to_decode(pipeline, tmp_path, job | {"prompt": "A cat"})
    assert is_still_finished()


def test_the_seed_is_stored_before_sampling_and_kept_until_the_clip_is_made(quick, pipeline, tmp_path):
    with patch.object(pipeline, "generate", side_effect=KeyboardInterrupt) as cut, pytest.raises(KeyboardInterrupt):
        run(pipeline, tmp_path, A)
    seed = manifest(tmp_path)["a"]["seed"]
    assert seed is not None and cut.call_args.args[0].seed == seed
    assert run(pipeline, tmp_path, A).made == 1
    assert Record.read(tmp_path / "out/a.mp4").request["seed"] == seed
    (tmp_path / "out/a.mp4").unlink()
    assert run(pipeline, tmp_path, A).made == 1 and manifest(tmp_path)["a"]["seed"] != seed


def test_kept_latents_are_decoded_and_not_sampled_again(pipeline, tmp_path):
    seed = fail_to_decode(pipeline, tmp_path, A)
    assert manifest(tmp_path)["a"]["seed"] == seed
    with no_sampling(pipeline):
        assert fail_to_decode(pipeline, tmp_path, A) == seed
        assert run(pipeline, tmp_path, A | {"secnods": 1}).failed == 1
        run(pipeline, tmp_path, OTHER)
        assert run(pipeline, tmp_path, A) == Outcome(1, 0, 0, 0)
    resumed = (tmp_path / "out/a.mp4").read_bytes()
    assert not list(tmp_path.glob("out/*.safetensors"))
    run(pipeline, tmp_path, {"id": "b", "seed": seed})
    assert resumed == (tmp_path / "out/b.mp4").read_bytes()


def test_latents_that_had_to_be_kept_elsewhere_are_found(quick, pipeline, tmp_path):
    unwritable = patch("h3.stages.destination.free_latents_name", return_value=tmp_path / "jobs.jsonl/a")
    with failing_writes(), unwritable, patch("tempfile.tempdir", str(tmp_path)):
        run(pipeline, tmp_path, A)
    (kept,) = tmp_path.glob("*.safetensors")
    with no_sampling(pipeline):
        assert run(pipeline, tmp_path, A).made == 1 and not kept.exists()


def test_damaged_latents_are_sampled_again_from_the_same_seed(quick, pipeline, tmp_path):
    seed = fail_to_decode(pipeline, tmp_path, A)
    (tmp_path / "out/a.latents.safetensors").write_bytes(b"cut")
    assert run(pipeline, tmp_path, A).made == 1 and manifest(tmp_path)["a"]["seed"] == seed


def test_a_clip_that_was_recovered_by_hand_is_finished(pipeline, tmp_path):
    seed = fail_to_decode(pipeline, tmp_path, A)
    recover(tmp_path)
    inode = (tmp_path / "out/a.mp4").stat().st_ino
    assert run(pipeline, tmp_path, A) == run(pipeline, tmp_path, A) == Outcome(0, 1, 0, 0)
    entry = manifest(tmp_path)["a"]
    assert (tmp_path / "out/a.mp4").stat().st_ino == inode and entry["seed"] == seed and "error" not in entry


def test_what_another_request_left_is_not_taken_for_this_ones(quick, pipeline, tmp_path):
    """The old MP4 and the old latents have the new job's seed and prompt."""
    job = A | {"seed": 1}
    run(pipeline, tmp_path, job)
    fail_to_decode(pipeline, tmp_path, job | {"steps": 2})
    with patch.object(pipeline, "generate", side_effect=h3.NonFiniteError("NaN")):
        assert run(pipeline, tmp_path, job | {"steps": 3}).failed == 1
    assert run(pipeline, tmp_path, job | {"steps": 3}).made == 1
    assert Record.read(tmp_path / "out/a.mp4").request["steps"] == 3


@pytest.mark.parametrize("keeps_record", [False, True])
def test_an_edited_clip_is_left_alone(quick, pipeline, tmp_path, keeps_record):
    run(pipeline, tmp_path, A)
    clip = tmp_path / "out/a.mp4"
    record = read_record(clip) if keeps_record else None
    with Mp4Writer(clip, width=32, height=32, frames=1, record=record) as writer:
        writer.write(np.zeros((1, 32, 32, 3), np.uint8))
    edited = clip.read_bytes()
    for job in (A, A | {"prompt": "A cat"}):
        assert run(pipeline, tmp_path, job).failed == 1 and clip.read_bytes() == edited
        assert "has been changed" in manifest(tmp_path)["a"]["error"]


def test_a_lora_that_is_found_by_name_counts_by_its_contents(quick, checkpoint, tmp_path):
    (tmp_path / "loras").mkdir()
    pipeline = h3.Pipeline.from_pretrained(checkpoint, device="cpu", files={"loras": tmp_path / "loras"})
    for seed, made in ((0, 1), (0, 0), (1, 1)):
        write_lora(draw(checkpoint, seed), tmp_path / "loras/ink.safetensors")
        assert run(pipeline, tmp_path, A | {"loras": ["ink:0.5"]}) == Outcome(made, 1 - made, 0, 0)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_decode_that_was_interrupted_goes_on_in_a_moved_folder(pipeline, tmp_path, by_hand):
    (here := tmp_path / "here").mkdir()
    picture(32, 32).save(here / "a.png")
    job = A | {"first_frame": "a.png"}
    with failing_writes(KeyboardInterrupt()), pytest.raises(KeyboardInterrupt):
        run(pipeline, here, job)
    seed, there = manifest(here)["a"]["seed"], here.rename(tmp_path / "there")
    if by_hand:
        recover(there)
    with no_sampling(pipeline):
        assert run(pipeline, there, job, keep_latents=True) == Outcome(not by_hand, by_hand, 0, 0)
    assert Record.read(there / "out/a.mp4").request["seed"] == seed
    assert list(there.glob("out/*.safetensors")) == [latents_of(there / "out/a.mp4")]


def test_latents_from_before_a_picture_changed_are_not_used_for_the_new_one(quick, pipeline, tmp_path):
    job = A | {"first_frame": "a.png", "seed": 1}
    picture(32, 32).save(tmp_path / "a.png")
    fail_to_decode(pipeline, tmp_path, job)
    picture(32, 32, seed=1).save(tmp_path / "a.png")
    with patch.object(pipeline, "generate", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run(pipeline, tmp_path, job)
    recover(tmp_path)
    assert run(pipeline, tmp_path, job).failed == 1
    (tmp_path / "out/a.mp4").unlink()
    assert run(pipeline, tmp_path, job).made == 1
    assert inputs_of(tmp_path / "out/a.mp4") == hashes(tmp_path / "a.png")


def test_an_unfinished_attempt_does_not_unguard_an_edited_clip(quick, pipeline, tmp_path):
    run(pipeline, tmp_path, A)
    with patch.object(pipeline, "generate", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run(pipeline, tmp_path, A | {"prompt": "A cat"})
    edited = retouch(tmp_path / "out/a.mp4")
    for job in (A, A | {"prompt": "A cat"}):
        assert run(pipeline, tmp_path, job).failed == 1 and "has been changed" in manifest(tmp_path)["a"]["error"]
    assert (tmp_path / "out/a.mp4").read_bytes() == edited


def test_a_damaged_clip_is_made_again_from_its_seed(quick, pipeline, tmp_path):
    run(pipeline, tmp_path, A)
    whole = (clip := tmp_path / "out/a.mp4").read_bytes()
    clip.write_bytes(whole[: len(whole) // 2])
    assert run(pipeline, tmp_path, A).made == 1 and clip.read_bytes() == whole


def test_a_full_disk_stops_the_batch_with_one_line(quick, pipeline, tmp_path):
    jobs, ended, full = [{"id": name} for name in "abc"], [], OSError(errno.ENOSPC, "No space left on device")
    with failing_writes(full), pytest.raises(h3.H3Error, match=r"the disk that holds .* is full"):
        run(pipeline, tmp_path, *jobs, report=ended.append)
    assert [(entry["id"], "h3 decode" in entry["error"]) for entry in ended] == [("a", True)]
    before = manifest(tmp_path)
    assert [entry["state"] for entry in before.values()] == ["failed", "pending", "pending"]
    with patch("os.fsync", side_effect=full), pytest.raises(h3.H3Error, match="is full"):
        run(pipeline, tmp_path, *jobs)
    assert manifest(tmp_path) == before and run(pipeline, tmp_path, *jobs) == Outcome(3, 0, 0, 0)


def test_without_the_manifest_only_clips_whose_records_fit_are_finished(quick, pipeline, tmp_path):
    for name in "bc":
        picture(32, 32).save(tmp_path / f"{name}.png")
    jobs = [A, {"id": "b", "first_frame": "b.png"}, {"id": "c", "first_frame": "c.png"}, {"id": "d", "seed": 1}]
    run(pipeline, tmp_path, *jobs)
    for name in "ef":
        shutil.copy(tmp_path / "out/a.mp4", tmp_path / f"out/{name}.mp4")
    retouch(tmp_path / "out/e.mp4", frames=3)
    picture(32, 32, seed=1).save(tmp_path / "c.png")
    (tmp_path / "out/manifest.json").unlink()
    before = clips(tmp_path)
    run(pipeline, tmp_path, *jobs[:3], jobs[3] | {"seed": 2}, {"id": "e"}, {"id": "f", "steps": 2})
    assert [name for name, entry in manifest(tmp_path).items() if entry["state"] == "done"] == ["a", "b"]
    assert clips(tmp_path) == before
