"""h3 verify. Only a trained model can tell the orders of Q, K and V apart, so these use the demo's weights."""

import re

import pytest
import torch

from h3.checkpoint.model_configs import find_model
from h3.cli import main
from h3.events import Monitor
from h3.models.dit.model import Dit
from h3.models.encoders import audio_vae
from h3.models.encoders.text import TextEncoder
from h3.models.encoders.tile_decoder import TileDecoder
from h3.models.encoders.tile_encoder import TileEncoder
from h3.verify import comparisons
from h3.verify.integrity import check_files
from tests.checkpoint.mock_hub import files_of
from tests.support import packagings as write
from tests.support.clips import open_model

DEMO = find_model("demo").folder
FC1 = "blocks.1.mlp.fc1.weight"


@pytest.fixture
def verify(capsys):
    def run(path, *flags):
        """The exit status, and each check's mark and detail."""
        with pytest.raises(SystemExit) as ending:
            main(["verify", "--model", "demo", "--device", "cpu", "--weights", str(path), *flags])
        lines = re.findall(r"^(ok|FAILED|-) +(.+?): (.*)$", capsys.readouterr().out, re.MULTILINE)
        return ending.value.code, {check: (mark, detail) for mark, check, detail in lines}

    return run


@pytest.fixture
def no_approximations(monkeypatch):
    monkeypatch.setattr(comparisons, "_APPROXIMATIONS", {})


def failed(report):
    return {check for check, (mark, _) in report.items() if mark == "FAILED"}


def test_sound_files_pass(verify, tmp_path):
    dit = write.quantised(write.prune(write.cast(write.original_dit(DEMO), torch.float32)), write.int8)[0]
    status, report = verify(write.save(dit, tmp_path / "minimax_h3_fl2va_pruned_int8_convrot.safetensors"))
    assert (status, [mark for mark, _ in report.values()]) == (0, ["ok"] * 7 + ["-"] + ["ok"] * 4 + ["-"] * 4), report
    assert 40 < float(re.search(r"is (\S+) dB", report["The 8-bit video decoder"][1])[1]) < 80
    moved = [float(re.search(r"picture by (\S+)", report[f"{kind} linear layers"][1])[1]) for kind in ("INT8", "FP8")]
    assert 0 < moved[0] < moved[1] < 0.1


def test_a_wrong_order_and_faults_of_our_own_are_each_caught(verify, tmp_path, monkeypatch, no_approximations):
    rope, decode, encode = Dit._rope, TileDecoder.__call__, TextEncoder.encode
    monkeypatch.setattr(TextEncoder, "encode", lambda *given: encode(*given) * 1.01)
    monkeypatch.setattr(Dit, "_rope", lambda self, positions: rope(self, positions * 1.05))
    monkeypatch.setattr(TileDecoder, "__call__", lambda self, tiles: decode(self, tiles) * 1.05)
    moments, wave = TileEncoder.__call__, audio_vae.decode_wave
    monkeypatch.setattr(TileEncoder, "__call__", lambda *given: moments(*given) * 1.015)
    monkeypatch.setattr(audio_vae, "decode_wave", lambda *given: wave(*given) * 1.015)
    path = write.save(write.original_dit(DEMO, interleaved=True), tmp_path / "minimax_h3_fl2va_bf16.safetensors")
    status, report = verify(path)
    assert (status, report["The order of Q, K and V"][1].endswith("Give --qkv-order interleaved")) == (1, True)
    assert failed(report) >= {
        "The order of Q, K and V",
        "The text encoder against transformers",
        "The video encoder against diffusers",
        "The video decoder against diffusers",
        "The audio VAE against diffusers",
        "The FL2VA DiT's picture against diffusers",
    }


@pytest.mark.parametrize(
    ("where", "value", "fault"),
    [((3, 5), torch.nan, "has NaN"), ((3, 5), -1e30, "reaches 1e+30"), (..., 0, "is all zero")],
)
def test_a_damaged_tensor_is_named(verify, tmp_path, where, value, fault):
    dit = write.cast(write.original_dit(DEMO), torch.bfloat16)
    dit[FC1][where] = value
    status, report = verify(write.save(dit, tmp_path / "minimax_h3_fl2va_bf16.safetensors"))
    assert (status, failed(report)) == (1, {"The FL2VA DiT's files"})
    assert f"transformer_blocks.1.ff.net.0.proj.weight {fault}" in report["The FL2VA DiT's files"][1]


def test_one_wrong_bit_in_a_download_is_found(hub):
    hub.commit("someone/demo", files_of(DEMO))
    models = open_model("someone/demo").models
    models.open("vae", monitor=Monitor())
    assert check_files(models, "vae").passed
    path = next(models.configs.folder.glob("vae/*.safetensors")).resolve()
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)
    outcome = check_files(models, "vae")
    assert (outcome.passed, "wrong SHA-256" in outcome.detail) == (False, True)


@pytest.mark.gpu
def test_sound_files_pass_on_a_gpu(verify, tmp_path):
    dit = write.quantised(write.prune(write.cast(write.original_dit(DEMO), torch.float32)), write.int8)[0]
    path = write.save(dit, tmp_path / "minimax_h3_fl2va_pruned_int8_convrot.safetensors")
    status, report = verify(path, "--device", "cuda")
    assert (status, [mark for mark, _ in report.values()].count("ok")) == (0, 11), report
