"""An upgrade remakes nothing, and still no job is skipped for a clip that it did not ask for."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import h3
from h3.batch.runner import Batch, Outcome
from h3.config import presets
from h3.config.presets import Choices
from tests.batch.folders import manifest, run, write

STORED = Path(__file__).parents[1] / "stored"
JOB = {"id": "a", "steps": None}
PLAIN_FAST = {"attention": {"sparse": {"keep_non_video": False}}}

pytestmark = pytest.mark.usefixtures("quick")


def under(choices, folder, *jobs, **options):
    pipeline = h3.Pipeline.from_pretrained("demo", choices.settings(), device="cpu")
    return run(pipeline, folder, *jobs, choices=choices, **options)


def first_format(folder, entry):
    (folder / "out").mkdir(exist_ok=True)
    (folder / "out/manifest.json").write_text(json.dumps({"format": 1, "jobs": [{"id": "a"} | entry]}))


def stored_run(folder, preset, seconds):
    choices = Choices.read(preset)
    batch = Batch(folder / "jobs.jsonl", folder / preset, {"seconds": seconds, "short_edge": 32}, choices=choices)
    return batch.run(h3.Pipeline.from_pretrained("demo", choices.settings(), device="cpu"))


@pytest.mark.parametrize(  # the digests are those that the release with format 1 gave
    ("digest", "preset", "settings", "loras"),
    [
        ("2905c6107ff89cb4a4d0ecc1d49a25df", "exact", {}, None),
        ("2905c6107ff89cb4a4d0ecc1d49a25df", "exact", {"steps": 50, "files": {"loras": "."}}, None),
        ("5960f96becb2da87b3231f022a721468", "fast", {}, None),
        ("008f792d565b424ef4106c463c283019", "fastest", {}, None),
        ("89c2e59da173a2fb45ee04468e35dbdb", "turbo", {}, None),
        ("fec98bee967c6cf95ada4309b6440c19", "turbo4", {}, None),
        ("dd60a70eb0821e6af339f667d1d045d7", "fastest", {"steps": 3, "attention": {"sparse": {"sparsity": 0.5}}}, None),
        ("5883a15d6831d766d2b65ff349317546", "exact", {}, "ink.safetensors:0.5"),
    ],
)
def test_a_digest_of_format_1_matches_its_command_and_no_other(tmp_path, digest, preset, settings, loras):
    first_format(tmp_path, {"state": "done", "digest": digest, "bytes": 4})
    (tmp_path / "out/a.mp4").write_bytes(b"clip")
    (tmp_path / "ink.safetensors").write_bytes(b"ink")
    choices, job = Choices.read(preset, **settings), JOB | {"loras": loras}
    for other in ({"steps": 12}, {"sampler": "er_sde"}, {"attention": {"sparse": {"keep_non_video": True}}}):
        assert under(choices.under(other), tmp_path, job, check_only=True).skipped == 0
    assert under(choices, tmp_path, job) == under(choices, tmp_path, job) == Outcome(0, 1, 0, 0)


@pytest.mark.parametrize(("preset", "own"), [("fast", PLAIN_FAST), ("exact", {"steps": 50})])
def test_a_clip_made_with_the_old_defaults_on_purpose_is_not_that_of_the_new_ones(tmp_path, preset, own):
    assert under(Choices.read(preset, **own), tmp_path, JOB).made == 1
    assert under(Choices.read(preset), tmp_path, JOB).made == 1


def test_a_preset_that_a_later_release_changes_remakes_nothing(tmp_path):
    choices = Choices.read("fast", cache={"threshold": 0.1})
    under(choices, tmp_path, JOB)
    with patch.object(presets, "_preset", return_value={"steps": 7, "fp8": False}):
        assert under(choices, tmp_path, JOB) == Outcome(0, 1, 0, 0)
        assert under(choices.under({"cache": False}), tmp_path, JOB).made == 1


def test_the_same_settings_spelt_another_way_remake_nothing(tmp_path):
    under(Choices.read("fastest"), tmp_path, JOB)
    assert under(Choices.read("fast", cache={}, steps=12), tmp_path, JOB) == Outcome(0, 1, 0, 0)


def test_an_attempt_of_format_1_goes_on_from_its_latents(pipeline, tmp_path):
    write(tmp_path, JOB)
    latents = pipeline.sample(h3.Request(prompt="A fox", seconds=0.2, width=32, height=32, steps=50, seed=9))
    latents.save(tmp_path / "out/a.latents.safetensors")
    attempt = {"id": "a", "state": "failed", "started": "2026-01-01T00:00:00+00:00", "seed": 9}
    attempt |= {"digest": "2905c6107ff89cb4a4d0ecc1d49a25df", "latents": "/moved/away/a.latents.safetensors"}
    first_format(tmp_path, {"state": "pending", "earlier": [attempt]})
    with patch.object(h3.Pipeline, "generate", side_effect=AssertionError("It was sampled again.")):
        assert under(Choices.read(), tmp_path, JOB).made == 1 and manifest(tmp_path)["a"]["seed"] == 9
    assert under(Choices.read(steps=12), tmp_path, JOB, check_only=True).pending == 1  # the clip has 50


def test_automatic_ids_of_format_1_find_their_clips_under_a_new_line(tmp_path):
    folder = shutil.copytree(STORED / "1.batch", tmp_path / "batch")
    old = (clip := folder / "exact/the-shape-moves-down-d65646.mp4").read_bytes()
    (folder / "other").mkdir()
    (folder / "other/first.png").write_bytes((folder / "first.png").read_bytes() + b"\0")
    lines = (folder / "jobs.jsonl").read_text().splitlines()
    (folder / "jobs.jsonl").write_text("\n".join([lines[2].replace("first.png", "other/first.png"), *lines]))
    assert stored_run(folder, "exact", 0.9) == Outcome(1, 3, 0, 0)
    assert clip.read_bytes() == old and clip.with_stem(clip.stem + "_2").exists()


def test_clips_of_format_1_are_known_by_their_records(tmp_path):
    folder = shutil.copytree(STORED / "1.batch", tmp_path / "batch")
    (folder / "exact/manifest.json").unlink()
    (folder / "jobs.jsonl").write_text('{"prompt": "A blue square moves up", "seed": 4, "steps": 2}')
    assert stored_run(folder, "exact", 0.9) == Outcome(0, 1, 0, 0)


def test_a_folder_of_format_2_is_finished_and_gives_its_replaced_clip_back(tmp_path):
    folder = shutil.copytree(STORED / "2.batch", tmp_path / "batch")
    (kept,) = folder.glob("fast/replaced/*.mp4")
    assert stored_run(folder, "fast", 0.2) == Outcome(0, 2, 0, 0)
    (folder / "jobs.jsonl").write_text((folder / "jobs.jsonl").read_text().replace("right", "left"))
    assert stored_run(folder, "fast", 0.2) == Outcome(0, 2, 0, 0)
    assert (folder / "fast/ball.mp4").read_bytes() == kept.read_bytes()
