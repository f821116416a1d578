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


@pytest.fixture
def write(source, tmp_path):
    pairs = loras.draw(source, only="net.2")
    return lambda name: loras.write_lora(pairs, tmp_path / f"{name}.safetensors", "comfy")


@pytest.mark.parametrize(
    ("name", "steps", "shift", "warned"),
    [
        ("minimax_h3_fl2v_lightx2v_turbo_4step_v0.1_comfy", 4, 12, False),
        ("minimax_h3_fl2v_lightx2v_turbo_4step_v0.1_comfy_resized_avg_rank_21_bf16", 4, 12, False),
        ("minimax_h3_fl2v_lightx2v_turbo_4step_v1.0_768p_resized_avg_rank_31_bf16 (1)", 4, 6, False),
        ("minimax_h3_fl2v_lightx2v_turbo_8step_v1.0_resized_avg_rank_24_bf16", 8, 12, False),
        ("minimax_h3_fl2v_turbo_8step_v9.9_768p_bf16", 8, None, True),
        ("My Turbo 6-steps", 6, None, True),
    ],
)
def test_a_turbo_file_under_another_name(source, write, name, steps, shift, warned):
    for preset in ("exact", "turbo", "turbo4"):
        found = recipe(source, preset, loras=write(name))
        assert (len(found.loras), found.missing) == (1, None)
        assert (found.settings.steps, found.settings.video_shift) == (steps, shift)
        assert [name in warning for warning in found.warnings] == [True] * warned


@pytest.mark.parametrize(
    ("name", "warned"), [("ink_8steps", False), ("turbo_car_2000steps", True), ("h3_turbo_v4_step900", True)]
)
def test_any_other_lora_joins_the_presets(source, write, name, warned):
    found = recipe(source, "turbo4", loras=write(name))
    assert (len(found.loras), found.missing.name, found.settings.steps, len(found.warnings)) == (1, FOUR, 4, warned)


def test_a_preset_takes_a_suitable_file_that_the_user_holds(source, write, tmp_path):
    def taken(turbo, **fields):
        found = recipe(source, "fast", {"turbo": turbo, "files": {"loras": tmp_path}}, **fields)
        return [str(lora.path) for lora, _ in found.loras], found.settings.video_shift, found.missing is None

    four = write("minimax_h3_fl2v_turbo_4step_v1.0_768p_comfyui_bf16")
    eight = write("minimax_h3_fl2v_turbo_8step_v1.0_comfyui_bf16")
    (tmp_path / "minimax_h3_fl2v_turbo_4step_v1.3_768p_bf16.safetensors").write_bytes(b"half downloaded")
    assert (taken(4), taken(8)) == (([four], 6, True), ([eight], 12, True))
    assert taken(4, references=picture(8, 8)) == ([], 12, False)
    assert taken(FOUR) == ([], 6, False)  # a record names its file, and no other will do
    own = write(FOUR.removesuffix(".safetensors"))
    assert taken(4) == ([own], 6, True)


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
