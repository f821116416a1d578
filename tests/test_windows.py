"""Windows, as far as it can be imitated here. tests/serve/test_server.py runs the server the same way."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.batch.named_jobs import read_jobs
from h3.cli import main
from h3.core import paths
from h3.media import output
from h3.parallel.joining import RankPlace, check_place
from h3.serve.uploads import Uploads, file_name
from tests.support.samples import picture

SESSION = """
import sys
from h3.cli import main

def h3(*arguments):
    try:
        main([*arguments, "--model", "demo", "--device", "cpu", "--steps", "1"])
    except SystemExit as ending:
        print("status", ending.code)

generate = ["generate", "A red ball", "--seconds", "0.9", "--short-edge", "32", "--keep-latents", "-o", "狐.mp4"]
h3(*generate, "--first-frame", "kite.png")
h3(*generate)
with open("狐.mp4", "rb"):
    sys.modules["h3.media.output"]._PATIENCE = 0
    h3(*generate)
h3("batch", "jobs.jsonl", "--out-dir", "clips")
h3("batch", "jobs.jsonl", "--out-dir", "clips", "--sampler", "dpmpp_2m")
"""


@pytest.fixture
def windows_names(monkeypatch):
    monkeypatch.setattr(paths, "sys", SimpleNamespace(platform="win32"))


def in_use(code=32):
    error = PermissionError(errno.EACCES, "In use")
    error.winerror = code
    return error


def test_generate_and_batch_need_nothing_that_windows_lacks(tmp_path):
    picture(32, 32).save(tmp_path / "kite.png")
    job = {"id": "雪", "prompt": "A red ball", "seconds": 0.9, "short_edge": 32}
    (tmp_path / "jobs.jsonl").write_bytes(json.dumps(job, ensure_ascii=False).encode("utf-8-sig") + b"\r\n")
    folders = (Path(__file__).with_name("support") / "as_windows", Path(h3.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", SESSION], cwd=tmp_path, env=environment, capture_output=True)
    out, errors = done.stdout.decode("cp1252"), done.stderr.decode("cp1252")
    assert [line[-1] for line in out.splitlines() if line.startswith("status")] == list("00200"), errors
    assert "\\u72d0.mp4: " in out and "another program has it open" in errors
    assert {path.name for path in tmp_path.glob("狐*")} == {"狐.mp4", "狐.latents.safetensors"}
    assert len(list(tmp_path.glob("clips/**/雪*.mp4"))) == 2 and not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("name", ["con.mp4", "NUL", "Aux .take.mp4", "com1.mp4", "12:30.mp4", "why?.mp4", "frames."])
def test_a_name_that_windows_cannot_have_is_refused_first(name, tmp_path, request):
    output.check_output(tmp_path / name)
    request.getfixturevalue("windows_names")
    for check in (output.check_output, output.check_folder):
        with pytest.raises(h3.InputError, match="Windows"):
            check(tmp_path / name)


def test_a_batch_id_that_is_a_device_fails_alone(windows_names, tmp_path):
    (jobs := tmp_path / "jobs.jsonl").write_text('{"id": "con", "prompt": "A"}\n{"id": "contest", "prompt": "A"}')
    first, second = read_jobs(jobs, tmp_path, {})
    assert "name CON for a device" in first.error and second.error is None


@given(st.lists(st.sampled_from(["nul", "COM1", ".", " ", ":", "png", "a" * 118, "é"]), max_size=5).map("".join))
def test_any_upload_gets_a_name_that_windows_can_have(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "sys", SimpleNamespace(platform="win32"))
        assert paths.name_fault(kept := file_name(name)) is None and 0 < len(kept) <= 120


def test_a_scanner_that_holds_a_file_is_waited_for(tmp_path, monkeypatch):
    refusals, replace = [in_use(5), in_use(32)], Path.replace

    def held_twice(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held_twice)
    with output.replacing(tmp_path / "manifest.json") as partial:
        partial.write_text("new")
    assert (tmp_path / "manifest.json").read_text() == "new"


def test_a_file_is_uploaded_again_while_a_job_reads_it(tmp_path, monkeypatch):
    def held(*_):
        raise in_use()

    picture(32, 32).save(tmp_path / "kite.png")
    uploads, content = Uploads(tmp_path / "uploads", 2**20), [(tmp_path / "kite.png").read_bytes()]
    first = uploads.add(content, "kite.png")
    monkeypatch.setattr(Path, "replace", held)
    assert uploads.add(content, "kite.png") == first


def test_advice_is_quoted_for_the_shell(windows_names):
    assert paths.shell_word(PureWindowsPath("C:/clips/fox.mp4")) == r"C:\clips\fox.mp4"
    assert paths.shell_word(PureWindowsPath("C:/My clips/fox.mp4")) == r'"C:\My clips\fox.mp4"'


def test_a_prompt_is_not_expanded_as_a_pattern(monkeypatch, capsys):
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["h3", "inspect", "$H3_WORDS", "--device", "cuda"])
    monkeypatch.setenv("H3_WORDS", "A fox. " * 100)
    with pytest.raises(SystemExit):
        main()
    assert json.loads(capsys.readouterr().out)["rows_by_part"]["text"] < 10


def test_several_gpus_without_nccl_are_refused(monkeypatch):
    monkeypatch.setattr("h3.parallel.joining.choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    with pytest.raises(h3.InputError, match="need NCCL"):
        check_place(RankPlace(0, 2, 0, 2), None, None)
