"""A changed job is made again, and no finished clip or user's file is lost by it."""

import shutil
from unittest.mock import patch

import pytest

import h3
from h3.batch.runner import Batch, Outcome
from h3.config.presets import load_settings
from h3.latents import latents_of
from h3.record import Record
from tests.batch.folders import SMALL, clips, hashes, inputs_of, manifest, run
from tests.support.samples import picture

pytestmark = pytest.mark.usefixtures("quick")


def numbered(*prompts, **fields):
    return [{"id": number, "prompt": prompt, **fields} for number, prompt in enumerate(prompts, 1)]


def test_a_replaced_clip_is_named_kept_with_its_latents_and_taken_back(pipeline, tmp_path, caplog):
    run(pipeline, tmp_path, *numbered("A ball"), keep_latents=True)
    before = clips(tmp_path)
    assert run(pipeline, tmp_path, *numbered("A square"), check_only=True) == Outcome(0, 0, 0, 1)
    assert clips(tmp_path) == before and "1.mp4 is not what line 1 asks for" in caplog.text
    assert run(pipeline, tmp_path, *numbered("A square"), keep_latents=True).made == 1
    (kept,) = tmp_path.glob("out/replaced/*.mp4")
    assert kept.read_bytes() == before["1.mp4"] and caplog.text.count(str(kept)) == 2
    assert h3.Latents.load(latents_of(kept)).record.request["prompt"] == "A ball"

    square = clips(tmp_path)["1.mp4"]
    assert run(pipeline, tmp_path, *numbered("A ball")) == Outcome(0, 1, 0, 0)
    assert clips(tmp_path)["1.mp4"] == before["1.mp4"] and square in clips(tmp_path).values()
    assert latents_of(tmp_path / "out/1.mp4")
    (tmp_path / "out/1.mp4").unlink()
    assert run(pipeline, tmp_path, *numbered("A ball")).made == 1 and clips(tmp_path)["1.mp4"] != before["1.mp4"]


def test_a_kept_clip_that_was_edited_is_not_written_over(pipeline, tmp_path):
    run(pipeline, tmp_path, *numbered("A ball"))
    ball = clips(tmp_path)["1.mp4"]
    with patch.object(pipeline, "generate", side_effect=h3.NonFiniteError("NaN")):
        run(pipeline, tmp_path, *numbered("A square"))
    next(tmp_path.glob("out/replaced/*.mp4")).write_bytes(b"mine")
    assert run(pipeline, tmp_path, *numbered("A square")).made == 1
    assert {ball, b"mine"} <= set(clips(tmp_path).values())


def test_a_clip_from_generate_is_left_alone(pipeline, tmp_path):
    pipeline.generate(h3.Request(prompt="A ball", **SMALL), output=tmp_path / "out/1.mp4")
    before = clips(tmp_path)
    assert run(pipeline, tmp_path, *numbered("A square")).failed == 1 and clips(tmp_path) == before
    assert "1.mp4" in manifest(tmp_path)["1"]["error"]


def test_clips_follow_their_jobs_when_ids_are_renumbered(pipeline, tmp_path):
    run(pipeline, tmp_path, *numbered("A ball", "A square"))
    before = clips(tmp_path)
    assert run(pipeline, tmp_path, *numbered("A fox", "A ball", "A square", "A square")) == Outcome(2, 2, 0, 0)
    after = clips(tmp_path)
    assert (after["2.mp4"], after["3.mp4"]) == (before["1.mp4"], before["2.mp4"]) and after["4.mp4"] != after["3.mp4"]


def test_jobs_of_one_automatic_id_keep_their_names(pipeline, tmp_path):
    red, blue, green = ({"first_frame": f"{name}/f.png"} for name in ("red", "blue", "green"))
    for seed, job in enumerate((red, blue, green)):
        (path := tmp_path / job["first_frame"]).parent.mkdir()
        picture(32, 32, seed=seed).save(path)
    run(pipeline, tmp_path, red, blue)
    before = clips(tmp_path)
    assert run(pipeline, tmp_path, green, red, blue) == Outcome(1, 2, 0, 0)
    assert run(pipeline, tmp_path, blue, green) == Outcome(0, 2, 0, 0)
    (tmp_path / "blue").rename(tmp_path / "navy")
    assert run(pipeline, tmp_path, {"first_frame": "navy/f.png"}) == Outcome(0, 1, 0, 0)
    assert before.items() < clips(tmp_path).items() and len(clips(tmp_path)) == 3


def test_bodies_that_differ_only_in_a_setting_keep_their_names(pipeline, tmp_path):
    def made(*shifts):
        body = '{"task": "t2va", "prompt": "A fox", "seconds": 0.2, "target": {"short_edge": 32}, "flow_shift": %d}\n'
        (tmp_path / "jobs.jsonl").write_text("".join(body % shift for shift in shifts))
        return Batch(tmp_path / "jobs.jsonl", tmp_path / "out").run(pipeline).made

    assert made(3, 4) == 2
    before = clips(tmp_path)
    assert made(5, 4, 3) == 1 and before.items() < clips(tmp_path).items()


def test_a_folder_of_loras_does_not_count(pipeline, tmp_path):
    run(pipeline, tmp_path, {})
    settings = load_settings(files={"loras": tmp_path})
    assert run(h3.Pipeline.from_pretrained("demo", settings, device="cpu"), tmp_path, {}) == Outcome(0, 1, 0, 0)


def test_an_id_in_another_case_is_the_same_id(pipeline, tmp_path, caplog):
    run(pipeline, tmp_path, {"id": "Fox"})
    assert run(pipeline, tmp_path, {"id": "fox"}) == Outcome(0, 1, 0, 0)
    assert list(clips(tmp_path)) == ["Fox.mp4"] and "counts as 'Fox'" in caplog.text


def test_a_job_that_reads_anothers_clip_is_made_after_it(pipeline, tmp_path):
    reader, out = {"id": "b", "references": ["out/a.mp4"]}, tmp_path / "out"
    assert run(pipeline, tmp_path, reader, {"id": "a"}, check_only=True) == Outcome(0, 0, 0, 2)
    for prompt in ("A ball", "A square"):
        source = {"id": "a", "prompt": prompt, "seconds": 2.5}
        assert run(pipeline, tmp_path, reader, source) == Outcome(2, 0, 0, 0)
        assert inputs_of(out / "b.mp4") == hashes(out / "a.mp4")
        assert run(pipeline, tmp_path, reader, source) == Outcome(0, 2, 0, 0)
    assert run(pipeline, tmp_path, reader, source | {"steps": 0}).failed == 2
    assert "'a', which failed" in manifest(tmp_path)["b"]["error"]
    assert run(pipeline, tmp_path, reader, {"id": "a", "references": ["out/b.mp4"]}, {}) == Outcome(1, 0, 2, 0)
    assert "one another's clips" in manifest(tmp_path)["a"]["error"]


def test_each_job_is_checked_again_at_its_turn(pipeline, tmp_path):
    def meddle(entry):
        if entry["id"] == "a":
            picture(32, 32, seed=1).save(still)
            (tmp_path / "out/c.mp4").write_bytes(b"mine")

    picture(32, 32).save(still := tmp_path / "a.png")
    first = shutil.copy(still, tmp_path / "first.png")
    jobs = [{"id": "a"}, {"id": "b", "first_frame": "a.png"}, {"id": "c"}]
    assert run(pipeline, tmp_path, *jobs, report=meddle) == Outcome(2, 0, 1, 0)
    shutil.copy(first, still)
    assert run(pipeline, tmp_path, *jobs) == Outcome(1, 1, 1, 0)
    assert inputs_of(tmp_path / "out/b.mp4") == hashes(still) and clips(tmp_path)["c.mp4"] == b"mine"


def test_a_file_that_turns_up_during_sampling_is_left_alone(pipeline, tmp_path):
    def generate(*args, generate=pipeline.generate, **options):
        (tmp_path / "out/a.mp4").write_bytes(b"mine")
        return generate(*args, **options)

    with patch.object(pipeline, "generate", generate):
        assert run(pipeline, tmp_path, {"id": "a"}).failed == 1
    assert clips(tmp_path) == {"a.mp4": b"mine"}
    seed = manifest(tmp_path)["a"]["seed"]
    (tmp_path / "out/a.mp4").unlink()
    with patch.object(pipeline, "generate", side_effect=AssertionError("It was sampled again.")):
        assert run(pipeline, tmp_path, {"id": "a"}).made == 1
    assert Record.read(tmp_path / "out/a.mp4").request["seed"] == seed
