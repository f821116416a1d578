"""h3 download, against a Hub of our own on loopback."""

import pytest
from huggingface_hub import constants

import h3
from h3.checkpoint.compact import compact
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UPSCALER_REPO, UPSCALER_REVISION
from h3.cli import main
from h3.events import Monitor
from tests.checkpoint.mock_hub import files_of
from tests.support import loras, packagings
from tests.support.clips import open_model, short
from tests.support.samples import picture

COMFY, FILES = compact().repo, compact().files


@pytest.fixture
def first(hub, source):
    return hub.commit(RELEASED, files_of(source))


@pytest.fixture
def download(capsys, monkeypatch):
    monkeypatch.delenv("H3_MODEL", raising=False)

    def run(*flags, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main(["download", *flags])
        return capsys.readouterr()[bool(status)]

    return run


def test_the_size_is_said_first_and_the_task_then_works_offline(hub, first, download, monkeypatch):
    said = download("--dry-run")
    assert (said.splitlines()[0], hub.weights) == (f"{RELEASED} at {first}", [])
    assert download().startswith(said)
    total = sum(len(hub.files(RELEASED)[name]) for name in hub.weights)
    assert said.splitlines()[-1].split() == ["To", "download", f"{total / 2**20:.1f}", "MiB"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    open_model(RELEASED).models.open("text_encoder", "transformer", "vae", "audio_vae", monitor=Monitor())
    assert download().count("already here") == 4
    assert "HF_HUB_OFFLINE is set" in download("--task", "ref2va", status=2)
    assert "Unknown task 'i2v'" in download("--task", "i2v", status=2)


def test_the_pin_moves_only_when_asked_and_once_all_has_come(hub, first, download, monkeypatch):
    download("--task", "Ref2VA", "--task", "fl2va")
    vae = next(name for name in hub.weights if name.startswith("vae/"))
    second = hub.commit(RELEASED, {vae: hub.files(RELEASED)[vae][:-4] + bytes(4)})
    hub.fetched.clear()
    hub.broken = {vae}
    assert first in download()
    download("--revision", "main", status=2)
    assert find_model(RELEASED).revisions == {RELEASED: first}
    hub.broken = set()
    download("--revision", "main")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    models = open_model(RELEASED).models
    models.open("transformer_ref", "vae", monitor=Monitor())  # the other task's DiT has come along
    assert (models.configs.revisions, hub.weights) == ({RELEASED: second}, [vae])


def test_the_compact_packaging_with_a_turbo_lora_and_the_upscaler(
    hub, first, source, comfy, download, tmp_path, monkeypatch
):
    dit = packagings.quantised(packagings.prune(packagings.original_dit(source)), packagings.int8)[0]
    made = {
        FILES["transformer"]: packagings.save(dit, tmp_path / "dit").read_bytes(),
        FILES["text_encoder"]: next(comfy.glob("text_encoders/*")).read_bytes(),
    }
    commit = hub.commit(COMFY, files_of(comfy) | made)
    turbo = "minimax_h3_fl2v_turbo_8step_v1.0_768p_bf16.safetensors"  # the one that a pruned DiT takes
    loras.write_lora(loras.draw(source, only="net.2"), tmp_path / turbo)
    hub.commit("lightx2v/Minimax-h3-Turbo", {turbo: (tmp_path / turbo).read_bytes()})
    hub.commits[UPSCALER_REPO] = {UPSCALER_REVISION: {UPSCALER_FILE: b"weights"}}
    with pytest.raises(h3.CheckpointError, match="Run `h3 download --packaging compact`"):
        find_model(COMFY)

    assert f"--model {COMFY}" in download("--packaging", "compact", "--preset", "turbo", "--upscaler")
    assert set(hub.weights) == {*FILES.values(), turbo, UPSCALER_FILE} - {FILES["transformer_ref"]}
    hub.commit(COMFY, {"README.md": b"A later commit"})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    pipeline = open_model(COMFY, turbo=8)
    record = short(pipeline, steps=1).record
    assert (record.model, record.revisions) == (COMFY, {COMFY: commit, RELEASED: first})
    assert record.settings["turbo"] == turbo
    assert find_model(record.model, files=record.to_settings().files).revisions == record.revisions
    with pytest.raises(h3.CheckpointError, match=r"no Ref2VA DiT.*--packaging compact --task ref2va"):
        short(pipeline, references=picture(32, 32))
