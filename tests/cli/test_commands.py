"""The command line, called as a shell calls it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

import h3
from h3.cli import main
from h3.media import read_clip
from h3.models.encoders.video_vae import VideoVae
from h3.record import Record
from tests.support.samples import picture


@pytest.fixture
def h3_command(capsys, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("H3_MODEL", str(checkpoint))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    usual = signal.getsignal(signal.SIGTERM)
    yield call
    signal.signal(signal.SIGTERM, usual)


SHORT = ("--seconds", 1, "--steps", 2, "--device", "cpu")


def test_the_demo_says_what_it_knows_and_writes_a_clip(h3_command):
    status, out, err = h3_command("generate", "A kite", "--model", "demo", "--short-edge", 64, *SHORT)
    assert status == 0
    assert 'does not know "kite"' in err
    assert "denoise: 2/2" in err
    assert f"seed {Record.read('out.mp4').request['seed']}" in out


def test_a_clip_is_made_again_from_its_mp4_in_another_folder(h3_command, tmp_path, monkeypatch):
    picture(64, 96).save("first.png")
    prompt = '[bold]$HOME[/] "狐" <d>[English] It\'s me.</d>'
    assert h3_command("generate", prompt, "--first-frame", "first.png", "--preset", "fast", *SHORT)[0] == 0
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert h3_command("generate", "--from", "../out.mp4", "--device", "cpu")[0] == 0
    assert Record.read("out.mp4").request["prompt"] == prompt
    assert (elsewhere / "out.mp4").read_bytes() == (tmp_path / "out.mp4").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "said", "unwanted"),
    [
        ("--help", 0, "Usage: h3", "torch av"),
        ("generate x --first-frame no.png", 2, "no.png: there is no such file", "torch"),
        ("generate x --model /no/where", 2, "is not a folder, a file, a Hub id", "torch"),
        (
            "generate x --model demo --first-frame a.png --seconds 0.9 --short-edge 32 --steps 1 --device cpu",
            0,
            "out.mp4: ",
            "diffusers transformers accelerate torchvision torch._dynamo sympy huggingface_hub.file_download",
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, status, said, unwanted, tmp_path):
    picture(32, 32).save(tmp_path / "a.png")
    command = [sys.executable, "-X", "importtime", "-m", "h3", *arguments.split()]
    tree = {"PYTHONPATH": str(Path(h3.__file__).parents[1])}
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | tree)
    assert (ended.returncode, said in ended.stdout + ended.stderr) == (status, True)
    assert [name for name in ("h3.cli", *unwanted.split()) if f" {name}\n" in ended.stderr] == ["h3.cli"]


def test_new_settings_bring_their_steps_and_leave_the_rest(h3_command, tmp_path, monkeypatch):
    (tmp_path / "small.toml").write_text("[mp4]\ncrf = 30")
    (tmp_path / "three.toml").write_text("steps = 3")
    (tmp_path / "turbo.toml").write_text("preset = 'turbo4'")
    monkeypatch.setenv("H3_MODEL", "demo")  # it needs no turbo LoRA
    assert h3_command("generate", "A fox", "--short-edge", 32, "--config", "small.toml", *SHORT)[0] == 0
    for flags, steps in [
        (("--seed", 1), 2),
        (("--preset", "turbo4"), 4),
        (("--config", "turbo.toml"), 4),
        (("--config", "three.toml"), 3),
        (("--preset", "turbo4", "--steps", 1), 1),
    ]:
        assert h3_command("generate", "--from", "out.mp4", "-o", "again.mp4", "--device", "cpu", *flags)[0] == 0
        record = Record.read("again.mp4")
        assert (record.request["steps"], record.settings["mp4"]["crf"]) == (steps, 30)


def test_running_out_of_memory_is_one_line(h3_command, monkeypatch):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("h3.stages.stages.denoise", out_of_memory)
    status, _, err = h3_command("generate", "A fox", *SHORT)
    assert status == 1
    assert err.splitlines()[-1].startswith("error: The GPU ran out of memory")


def test_a_terminated_decode_leaves_its_latents_and_no_partial_file(h3_command, tmp_path, monkeypatch):
    def terminated(*_, **__):
        signal.raise_signal(signal.SIGTERM)
        yield

    monkeypatch.setattr(VideoVae, "decode", terminated)
    status, _, err = h3_command("generate", "A fox", *SHORT)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (143, ["out.latents.safetensors"])
    assert "h3 decode out.latents.safetensors" in err


def test_a_failed_decode_is_finished_by_the_command_that_it_names(h3_command, tmp_path, monkeypatch):
    def out_of_memory(*_, **__):
        raise RuntimeError("CUDA out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(VideoVae, "decode", out_of_memory)
        status, _, err = h3_command("generate", "A fox", "-o", "my fox.mp4", *SHORT)
    assert status == 1
    assert "h3 decode 'my fox.latents.safetensors'" in err
    assert h3_command("decode", "my fox.latents.safetensors", "--device", "cpu")[0] == 0
    assert len(read_clip("my fox.mp4")[0]) == 39


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "prompt is required"),
        (("x", "--seconds", 16), "at most 15"),
        (("x", "--seconds", 1e308), "at most 15"),
        (("x", "-o", "clip.webm"), "must end in .mp4"),
        (("x", "--config", "~nobody-here/a.toml"), "No such file"),
        (("x", "--width", 1280, "--height", 720), "704"),
        (("x", "--ref", "absent.wav"), "absent.wav"),
        (("x", "--preset", "quickest"), "Choose from exact"),
        (("x", "--attention", "cudnn", "--device", "cpu"), "NVIDIA GPU"),
        (("x", "--model", "/absent/model"), "not a folder"),
        (("x", "--device", "tpu"), "cpu, cuda"),
        (("--prompt-file", "absent.txt"), "absent.txt"),
    ],
)
def test_bad_input_is_one_line_and_status_2(h3_command, tmp_path, arguments, cause):
    status, out, err = h3_command("generate", *arguments)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert list(tmp_path.iterdir()) == []


def test_a_prompt_file_from_notepad_is_the_same_prompt(h3_command, tmp_path):
    (tmp_path / "prompt.txt").write_bytes("\ufeffA fox.\r\nIn snow.\r\n".encode())
    assert h3_command("generate", "--prompt-file", "prompt.txt", *SHORT)[0] == 0
    assert Record.read("out.mp4").request["prompt"] == "A fox.\nIn snow."


def test_inspect_knows_the_released_model_without_network_or_weights():
    command = [sys.executable, "-m", "h3", "inspect", "A fox", "--seconds", "15", "--model", "MiniMaxAI/MiniMax-H3"]
    result = subprocess.run(command, capture_output=True, check=True, env={"HF_HUB_OFFLINE": "1"})
    report = json.loads(result.stdout)
    assert [report[key] for key in ("task", "width", "height", "frames")] == ["t2va", 1344, 768, 362]


def test_compare_measures_each_variant_against_exact(h3_command, tmp_path):
    (tmp_path / "same.toml").write_text("[attention]\nbackend = 'sdpa'")
    status, out, _ = h3_command("compare", "A fox", "--preset", "same.toml", "--preset", "fast", "--json", *SHORT)
    assert status == 0
    rows = json.loads(out)["presets"]
    assert list(rows) == ["exact", "same", "fast"]
    assert (rows["same"]["psnr"], rows["same"]["ssim"], rows["same"]["spectral"]) == (None, pytest.approx(1), 0)
    assert 20 < rows["fast"]["psnr"] < 60
    assert rows["fast"]["spectral"] > 0

    sheet, fast = (read_clip(f"outputs/compare/{name}.mp4")[0].astype(float) for name in ("side-by-side", "fast"))
    assert sheet.shape == (39, 160, 192, 3)
    assert np.corrcoef(sheet[:, 96:, :96].ravel(), fast.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("text", ["fp8 = true", "[attention.sparse]\nmin_rows = 0", "[attention]\nbits = 8", "[cache]"])
def test_compare_keeps_exact_exact(h3_command, tmp_path, text):
    (tmp_path / "rough.toml").write_text(text)
    status, _, err = h3_command("compare", "A fox", "--config", "rough.toml", *SHORT)
    assert status == 2 and "give it as --preset" in err


def test_making_a_clip_again_with_another_model_says_so(h3_command):
    assert h3_command("generate", "A ball", "--model", "demo", "--short-edge", 32, *SHORT)[0] == 0
    status, _, err = h3_command("generate", "--from", "out.mp4", "-o", "again.mp4")
    assert status == 0 and "out.mp4 was made with demo" in err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("processor/tokenizer.json", None, "no vocabulary"), ("scheduler/scheduler_config.json", "{}", "its shift")],
)
def test_an_incomplete_model_is_named(h3_command, checkpoint, tmp_path, name, content, cause):
    file = shutil.copytree(checkpoint, tmp_path / "model") / name
    file.write_text(content) if content else file.unlink()
    status, _, err = h3_command("generate", "A fox", "--model", "model", *SHORT)
    assert status in (1, 2) and cause in err


def test_the_documented_modules_need_no_import_of_their_own():
    subprocess.run([sys.executable, "-c", "import h3; h3.record.Record; h3.bodies.read_body"], check=True)


def test_importing_h3_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, h3.cli; assert 'torch' not in sys.modules"], check=True)
    assert all(hasattr(h3, name) for name in h3.__all__)
