"""Batches in one process: the manifest, reruns, and what a job may not destroy."""

import io
import json
import shutil
from unittest.mock import patch

import pytest
import torch
from filelock import FileLock

import h3
from h3.batch.runner import Outcome
from h3.cli import main
from h3.config.presets import load_settings
from h3.latents import latents_of
from h3.record import Record
from tests.batch.folders import manifest, run, write
from tests.support.samples import picture


def test_bad_jobs_are_reported_first_and_fail_alone(pipeline, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    jobs, ended = [{"id": "a"}, {"id": "b", "first_frame": "cut.png"}, {"id": "c", "expand": True}, {"steps": 0}], []
    assert run(pipeline, tmp_path, *jobs, report=ended.append) == Outcome(made=2, skipped=0, failed=2, pending=0)
    assert [(entry["line"], entry["state"]) for entry in ended] == [
        (2, "failed"),
        (4, "failed"),
        (1, "done"),
        (3, "done"),
    ]
    entries = manifest(tmp_path)
    assert "cut.png" in entries["b"]["error"]
    assert entries["a"]["seed"] == Record.read(tmp_path / "out/a.mp4").request["seed"]
    assert entries["a"]["seconds"] >= entries["a"]["stages"]["denoise"] and entries["a"]["started"]
    assert Record.read(tmp_path / "out/c.mp4").expanded_prompt


@pytest.mark.parametrize("error", [h3.NonFiniteError("NaN"), torch.OutOfMemoryError("NaN")])
def test_a_job_that_fails_while_running_is_tried_again_next_time(quick, pipeline, tmp_path, error):
    def generate(request, generate=pipeline.generate, **options):
        if request.seed == 1:
            raise error
        return generate(request, **options)

    jobs = [{"id": "a", "seed": 1}, {"id": "b"}]
    with patch.object(pipeline, "generate", generate):
        assert run(pipeline, tmp_path, *jobs) == Outcome(1, 0, 1, 0)
    assert manifest(tmp_path)["a"]["error"] == "NaN"
    assert run(pipeline, tmp_path, *jobs) == Outcome(1, 1, 0, 0)
    assert "error" not in manifest(tmp_path)["a"]


def test_a_rerun_makes_only_what_changed(quick, pipeline, tmp_path):
    def made(folder, *jobs):
        ended = []
        assert run(pipeline, folder, *jobs, report=ended.append).failed == 0
        return [entry["id"] for entry in ended]

    (folder := tmp_path / "here").mkdir()
    picture(32, 32).save(folder / "a.png")
    a, b, c, d = {"id": "a", "first_frame": "a.png"}, {"id": "b"}, {"id": "c"}, {"id": "d"}
    assert made(folder, a, b, c, d) == ["a", "b", "c", "d"]
    seeds = {name: entry["seed"] for name, entry in manifest(folder).items()}
    folder = folder.rename(tmp_path / "moved")
    assert made(folder, d) == made(folder, d, c, b, a) == []
    assert {name: entry["seed"] for name, entry in manifest(folder).items()} == seeds

    picture(32, 32, seed=1).save(folder / "a.png")
    (folder / "out/c.mp4").write_bytes((folder / "out/c.mp4").read_bytes()[:100])
    assert made(folder, a, b | {"prompt": "A cat"}, c, d) == ["a", "b", "c"]
    (folder / "out/d.mp4").unlink()
    assert made(folder, a, d) == ["d"]
    with patch.object(pipeline, "settings", load_settings(parallel={"groups": 2})):
        assert made(folder, d) == []
    with patch.object(pipeline, "settings", load_settings(video_shift=5)):
        assert made(folder, d) == ["d"]


def test_the_first_manifest_format_is_still_read(pipeline, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.mp4").write_bytes(b"clip")
    entry = {"id": "a", "state": "done", "digest": "76b5efc828014fd11e321c8cbcc5a922", "bytes": 4}
    (tmp_path / "out/manifest.json").write_text(json.dumps({"format": 1, "jobs": [entry]}))
    assert run(pipeline, tmp_path, {"id": "a"}) == Outcome(0, 1, 0, 0)


def test_a_clip_never_replaces_a_users_video(quick, pipeline, tmp_path):
    run(pipeline, tmp_path, {"id": "a"})
    shutil.copy(tmp_path / "out/a.mp4", tmp_path / "before")
    (tmp_path / "out/holiday.mp4").write_bytes(b"precious")
    assert run(pipeline, tmp_path, {"id": "a", "references": ["out/a.mp4"]}, {"id": "holiday"}).failed == 2
    assert (tmp_path / "out/a.mp4").read_bytes() == (tmp_path / "before").read_bytes()
    assert (tmp_path / "out/holiday.mp4").read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 3, "jobs": []}', "format 3"),
        ("[1]", "not h3's"),
        ('{"format": 1, "jobs": [{"id": "a", "state": "done", "earlier": null}]}', "damaged"),
        ('{"format": 2, "jobs": [{"id": "../a", "state": "done"}]}', "damaged"),
    ],
)
def test_another_manifest_is_left_alone(pipeline, tmp_path, content, cause):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/manifest.json").write_text(content)
    with pytest.raises(h3.InputError, match=cause):
        run(pipeline, tmp_path, {})
    assert (tmp_path / "out/manifest.json").read_text() == content


def test_two_batches_cannot_share_a_folder(pipeline, tmp_path):
    with FileLock(tmp_path / "out/.lock"), pytest.raises(h3.InputError, match="Another batch"):
        run(pipeline, tmp_path, {})


def test_the_command_exits_with_0_1_or_2(quick, tmp_path, capsys):
    def status(*flags):
        with pytest.raises(SystemExit) as ended:
            main(["batch", str(tmp_path / "jobs.jsonl"), "--out-dir", str(tmp_path / "out"), "--model", "demo", *flags])
        return ended.value.code, *capsys.readouterr()

    assert status()[0] == 2
    write(tmp_path, {"id": "a"}, {"seconds": 99})
    code, out, err = status("--check")
    assert code == 1 and "1 to make" in out and "jobs.jsonl, line 2: seconds" in err
    assert not list((tmp_path / "out").glob("[!.]*"))
    write(tmp_path, {"id": "a"})
    for flags in (["--lora", "absent"], ["--weights", "absent.gguf"], ["--attention", "hopper", "--device", "cpu"]):
        code, _, err = status(*flags)
        assert code == 2 and "line 1" not in err
    code, out, _ = status("--seed", "5", "--aspect", "1:1", "--keep-latents")
    assert code == 0 and "a.mp4: seed 5" in out
    assert latents_of(tmp_path / "out/a.mp4") == tmp_path / "out/a.latents.safetensors"


def test_a_tilde_that_names_no_user_is_part_of_the_name(quick, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["batch", "~nosuchuser/jobs.jsonl", "--out-dir", "~nosuchuser/out", "--model", "demo"]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "~nosuchuser/jobs.jsonl" in capsys.readouterr().err
    write(tmp_path / "~nosuchuser", {"id": "a"}, {"id": "b", "first_frame": "~nosuchuser/b.png"})
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert [entry["state"] for entry in manifest(tmp_path / "~nosuchuser").values()] == ["done", "failed"]


def test_an_id_that_the_terminal_cannot_show_does_not_end_the_batch(quick, tmp_path, monkeypatch):
    write(tmp_path, {"id": "猫"}, {"id": "b"})
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(shown := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["batch", str(tmp_path / "jobs.jsonl"), "--out-dir", str(tmp_path / "out"), "--model", "demo"])
    assert b"\\u732b.mp4" in shown.getvalue() and b"2 made" in shown.getvalue()
