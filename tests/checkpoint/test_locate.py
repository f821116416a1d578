"""Finding each part among a user's files, and asking where a header cannot say."""

import json
import shutil

import pytest
import torch

import h3
from h3.checkpoint.locate import fused_order, locate
from h3.checkpoint.loras.choose import find_loras
from h3.checkpoint.model_configs import find_model
from h3.cli import main
from h3.config.file_settings import FileSettings
from h3.config.settings import Settings
from h3.planning.capacity import find_for_machine
from h3.planning.machine import Machine
from h3.planning.recipe import settle
from tests.support import packagings as write

DIT = "diffusion_models/minimax_h3_fl2va_bf16.safetensors"


@pytest.fixture
def folder(comfy, tmp_path):
    return shutil.copytree(comfy, tmp_path / "my models é")


@pytest.fixture
def find(source):
    def found(model, part="transformer", **files):
        configs = find_model(model, files=FileSettings(configs=str(source), **files))
        place = locate(configs, part)
        return place.path.name, fused_order(configs, part, place).order

    return found


def test_other_models_files_are_passed_over(folder, find):
    write.save({"double_blocks.0.weight": torch.ones(1)}, folder / "diffusion_models/flux.safetensors")
    (folder / "diffusion_models/half.safetensors").write_bytes(b"\x10\0\0\0")
    (folder / "diffusion_models/put_models_here").touch()
    shutil.copy(folder / DIT, folder / "diffusion_models/a_fine_tune.safetensors")
    assert find(folder) == ("minimax_h3_fl2va_bf16.safetensors", "stacked")
    assert find(folder, "transformer_ref")[0] == "minimax_h3_ref2va_bf16.safetensors"
    assert find(folder, "vae") == ("minimax_h3_video_vae_fp16.safetensors", "interleaved")


def test_a_file_in_a_linked_subfolder_under_a_browsers_name(folder, find, tmp_path):
    (tmp_path / "disk").mkdir()
    (folder / DIT).rename(tmp_path / "blob")
    (tmp_path / "disk/MiniMax_H3_fl2va_bf16 (1).safetensors").symlink_to(tmp_path / "blob")
    (folder / "diffusion_models/MiniMax").symlink_to(tmp_path / "disk")
    assert find(folder) == ("MiniMax_H3_fl2va_bf16 (1).safetensors", "stacked")


def test_of_several_published_files_the_most_precise_is_taken_unless_one_is_named(source, folder, find):
    small = folder / "diffusion_models/minimax_h3_fl2va_int8_convrot.safetensors"
    write.save(write.quantised(write.cast(write.original_dit(source), torch.bfloat16), write.int8)[0], small)
    assert find(folder)[0] == "minimax_h3_fl2va_bf16.safetensors"
    assert find(folder, weights=[small])[0] == find(small)[0] == small.name
    assert find(small, "audio_vae")[0] == "minimax_h3_audio_vae_fp32.safetensors"


def test_of_several_published_files_the_one_that_suits_the_machine_is_taken(source, folder, monkeypatch):
    small = folder / "diffusion_models/minimax_h3_fl2va_int8_convrot.safetensors"
    write.save(write.quantised(write.cast(write.original_dit(source), torch.bfloat16), write.int8)[0], small)
    twin = write.quantised(write.cast(write.original_dit(source), torch.bfloat16), write.fp8)[0]
    write.save(twin, passed_over := small.with_name("minimax_h3_fl2va_fp8_scaled.safetensors"))
    assert passed_over.stat().st_size < small.stat().st_size
    unit = (folder / DIT).stat().st_size / 62  # as if it had the released size in GiB

    def recipe(card, host, **files):
        machine = Machine("A card", gpu_bytes=int(card * unit), host_bytes=int(host * unit))
        monkeypatch.setattr(Machine, "detect", lambda *_, **__: machine)
        settings = Settings(files={"configs": str(source), **files})
        return settle(h3.Request(prompt="x"), settings, find_for_machine(folder, settings, None))

    for found in (recipe(80, 32), recipe(24, 128), recipe(12, 16, weights=folder / DIT)):
        assert (found.source.path, found.warnings) == (folder / DIT, ())
    for found in (recipe(24, 96), recipe(12, 16)):
        assert found.source.path == small
        assert found.warnings[0].startswith(f"{small.name} is used, as minimax_h3_fl2va_bf16.safetensors is too large")


def test_swarmuis_folders(source, folder, find, tmp_path):
    (tmp_path / "SwarmUI").mkdir()
    models = folder.rename(tmp_path / "SwarmUI/Models")
    (models / "vae").rename(models / "VAE")
    (models / "Lora").mkdir()
    (lora := models / "Lora/ink.safetensors").touch()
    for model in (models.parent, models, models / DIT):
        assert find(model, "vae")[0] == "minimax_h3_video_vae_fp16.safetensors"
        assert find_loras(["ink"], find_model(model, files=FileSettings(configs=str(source)))) == [(lora, 1)]


def test_what_cannot_be_known_is_asked_for(folder, find):
    (folder / DIT).rename(folder / "diffusion_models/mine.safetensors")
    with pytest.raises(h3.CheckpointError, match="Give --variant"):
        find(folder)
    with pytest.raises(h3.CheckpointError, match="Give --qkv-order"):
        find(folder, variant="FL2VA")
    assert find(folder, variant="fl2va", qkv_order="interleaved") == ("mine.safetensors", "interleaved")
    shutil.copy(folder / "diffusion_models/mine.safetensors", folder / "diffusion_models/yours.safetensors")
    with pytest.raises(h3.CheckpointError, match=r"several files .*mine.safetensors, yours.safetensors"):
        find(folder, variant="fl2va")


def test_a_missing_or_half_downloaded_part_is_named(folder, find):
    (folder / DIT).write_bytes((folder / DIT).read_bytes()[:-10])
    with pytest.raises(h3.CheckpointError, match=r"fl2va_bf16.safetensors is damaged or only partly downloaded"):
        find(folder)
    shutil.rmtree(folder / "text_encoders")
    with pytest.raises(h3.CheckpointError, match="has no text encoder"):
        find(folder, "text_encoder")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: torch.save({"x": torch.ones(1)}, path), "is a pickle"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "is a pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0"), "Git LFS pointer"),
        (lambda path: path.write_text("<!DOCTYPE html><title>Sign in</title>"), "a web page"),
        (lambda path: write.save({"blocks.0.mlp.fc1.lora_A.weight": torch.ones(1)}, path), "Give it with --lora"),
        (lambda path: write.save({"x": torch.ones(1)}, path), "is not MiniMax-H3's DiT"),
        (lambda path: write.write_gguf({"blk.0.attn_q.weight": torch.ones(1)}, path, {}), "llama.cpp's layout"),
        (lambda path: None, "is missing"),
    ],
)
def test_anything_else_is_refused_by_name(source, find, tmp_path, make, message):
    make(path := tmp_path / "file.safetensors")
    with pytest.raises(h3.CheckpointError, match=message):
        find(source, weights=[path])


def test_a_folder_with_no_model_is_refused(tmp_path):
    with pytest.raises(h3.CheckpointError, match="holds no model"):
        find_model(tmp_path)


def test_the_flags_reach_the_plan_and_a_dit_of_the_other_variant_is_pointed_out(source, comfy, tmp_path, capsys):
    mine = shutil.copy(comfy / DIT, tmp_path / "mine.safetensors")
    flags = ["inspect", "A fox.", "--model", str(source), "--weights", str(mine), "--qkv-order", "stacked"]
    for variant, warnings in (("fl2va", []), ("ref2va", [f"{mine} is not used: this job needs the FL2VA DiT."])):
        with pytest.raises(SystemExit, match="0"):
            main([*flags, "--variant", variant, "--max-gpu-memory", "8 GB"])
        report = json.loads(capsys.readouterr().out)
        assert (report["warnings"], report["plan"]["gpu_budget_gib"]) == (warnings, 8)
