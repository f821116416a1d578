"""The turbo presets, and turbo files that users name themselves."""

from pathlib import Path

import pytest

import h3
from h3.checkpoint.model_configs import find_model
from h3.config.presets import load_settings
from h3.planning.recipe import settle
from tests.support import loras, packagings
from tests.support.clips import assert_identical, open_model, short
from tests.support.samples import picture

TURBO_REPO = "lightx2v/Minimax-h3-Turbo"
FOUR = "minimax_h3_fl2v_turbo_4step_v1.2_768p_bf16.safetensors"


@pytest.fixture(autouse=True)
def empty_hub_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


def recipe(model, preset, settings=None, **fields):
    settings = load_settings(preset, **settings or {})
    return settle(h3.Request(prompt="x", **fields), settings, find_model(model, offline=True, files=settings.files))


@pytest.mark.parametrize(
    ("preset", "references", "name", "steps", "shift"),
    [
        ("turbo", [], "fl2v_turbo_8step_v1.2_768p", 8, 12),
        ("turbo4", [], "fl2v_turbo_4step_v1.2_768p", 4, 6),
        ("turbo", [picture(8, 8)], "ref2v_turbo_8step_v1.0_768p", 8, 12),
        ("turbo4", [picture(8, 8)], "ref2v_turbo_4step_v0.1", 4, 12),
    ],
)
def test_the_file_for_the_task(preset, references, name, steps, shift):
    found = recipe("MiniMaxAI/MiniMax-H3", preset, references=references)
    assert (found.missing.repo, found.missing.name) == (
        "lightx2v/Minimax-h3-Turbo",
        f"minimax_h3_{name}_bf16.safetensors",
    )
    assert (found.settings.steps, found.settings.video_shift, found.settings.audio_shift) == (steps, shift, 3)
    assert found.request.reference_short_edge == ("match" if references else None)


def test_the_users_own_settings_win():
    found = recipe("demo", "turbo", {"video_shift": 5, "steps": 6}, references=picture(8, 8), reference_short_edge=512)
    assert (found.settings.steps, found.settings.video_shift, found.request.reference_short_edge) == (6, 5, 512)
    assert recipe("demo", "turbo4", steps=5).settings.steps == 5


def test_a_pruned_dit_gets_the_file_without_adaln(source, tmp_path):
    dit = packagings.prune(packagings.original_dit(source))
    path = packagings.save(dit, tmp_path / "minimax_h3_fl2va_pruned_bf16.safetensors")
    found = recipe(source, "turbo", {"files": {"weights": path}})
    assert ("8step_v1.0_768p" in found.missing.name, found.settings.video_shift) == (True, 6)


def test_a_named_turbo_file_brings_its_recipe_and_replaces_the_presets(source, tmp_path):
    converted = loras.write_lora(loras.draw(source), tmp_path / FOUR.replace("_bf16", "_comfyui_bf16"), "comfy export")
    for preset in ("exact", "turbo"):
        found = recipe(source, preset, loras=converted)
        assert (len(found.loras), found.missing, found.settings.steps, found.settings.video_shift) == (1, None, 4, 6)
    held = recipe(source, "turbo4", {"files": {"loras": tmp_path}})
    assert ([str(lora.path) for lora, _ in held.loras], held.missing) == ([converted], None)
    assert "made for the other model" in recipe(source, "exact", loras=converted, references=picture(8, 8)).warnings[0]


def test_the_presets_file_is_downloaded_and_applied(source, tmp_path, hub):
    path = loras.write_lora(loras.draw(source), tmp_path / FOUR)
    hub.commit(TURBO_REPO, {FOUR: Path(path).read_bytes()})
    pipeline = open_model(source, preset="turbo4", attention={"sparse": {"min_rows": 0}})
    clip = short(pipeline, steps=None)
    assert hub.fetched == [FOUR]
    assert (clip.record.settings["turbo"], clip.record.request["steps"]) == (FOUR, 4)
    pipeline.settings = load_settings("fast", video_shift=6, attention={"sparse": {"min_rows": 0}})
    assert_identical(
        short(pipeline, steps=4, loras=loras.write_lora(loras.draw(source), tmp_path / "a.safetensors")), clip
    )
