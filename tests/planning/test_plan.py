"""Plans for the released model on cards of many sizes, and what they do to a job."""

import json
import os
import re
import subprocess
import sys
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.config.presets import for_many_jobs, load_settings
from h3.planning import timings
from h3.planning.machine import CONTEXT, Machine
from h3.planning.needs import Weights
from h3.planning.placement import GIB, place
from h3.planning.planner import plan_job
from tests.parallel.ranks import on_ranks
from tests.support import loras
from tests.support.clips import assert_identical, distance, open_model, short
from tests.support.samples import picture


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def planned(gpu, host=64, preset="exact", capability=(9, 0), settings=None, gpus=1, **fields):
    machine = Machine("A card", capability, int(gpu * GIB), host * GIB, gpus=gpus)
    request, settings = h3.Request(prompt="A fox.", **fields), load_settings(preset, **settings or {})
    return plan_job(request, settings, find_model(RELEASED, offline=True), machine)


@pytest.mark.parametrize("preset", ["exact", "fast", "fastest", "turbo"])
@pytest.mark.parametrize("seconds", [5, 15])
def test_an_80_gb_card_keeps_everything_and_chunks_nothing(preset, seconds):
    placement = planned(79, preset=preset, seconds=seconds).placement
    assert (placement.together, placement.split.resident, placement.split.chunks, placement.tiles) == (True, 50, 1, 14)


@given(st.floats(12, 160), st.sampled_from(["exact", "turbo4"]))
def test_text_encoder_layers_take_only_what_is_left_over(gpu, preset):
    plain = planned(gpu, preset=preset).placement
    job = planned(gpu, preset=preset, settings={"memory": {"keep_text_encoder": True}})
    kept, layer = job.placement, job.needs.text_layer
    assert (plain.text_layers, plain.split, plain.together) == (0, kept.split, kept.together)
    assert kept.peaks == {stage: peak + kept.text_layers * layer for stage, peak in plain.peaks.items()}
    assert not kept.text_layers or (kept.together and kept.gpu_bytes < 0.9 * gpu * GIB)
    assert gpu < 120 or kept.text_layers == 50


@pytest.mark.parametrize(("said", "kept"), [(None, True), (False, False)])
def test_servers_and_batches_keep_the_text_encoder_unless_told_not_to(said, kept):
    settings = for_many_jobs(load_settings("turbo4", memory={"keep_text_encoder": said}))
    assert (settings.memory.keep_text_encoder, settings.steps_given) == (kept, False)


def test_small_cards_stream_and_long_clips_are_chunked():
    usual = planned(79, settings={"memory": {"max_gpu": "12GB", "max_host": 16}}).placement
    assert (usual.split.chunks, usual.budget) == (1, 12 * GIB)
    assert min(usual.split.resident, usual.split.pinned, usual.mapped) > 0
    assert usual.host_bytes <= 16 * GIB
    assert planned(24, seconds=15).placement.split.chunks == 1
    assert planned(12, seconds=15).placement.split.chunks > 1
    assert planned(12, host=256).placement.mapped == 0


def test_fast_decodes_in_8_bits_from_ampere_on():
    turing, ampere = (planned(24, preset="fast", capability=card) for card in ((7, 5), (8, 6)))
    assert [job.settings.decoder_bits for job in (turing, ampere)] == [16, 8]
    assert [any("decoder runs without" in line for line in job.warnings) for job in (turing, ampere)] == [True, False]


def test_the_encoders_run_at_once_only_where_both_fit_beside_everything():
    found = {}
    for gpu in range(24, 44):
        job = planned(gpu, preset="fast", first_frame=picture(64, 64))
        both = job.needs.blocks(50) + job.needs.encode_prompt() + job.needs.encode_media()
        found[job.placement.together, job.placement.encoders_at_once] = gpu
        assert job.placement.gpu_bytes + CONTEXT <= gpu * GIB
        assert not job.placement.encoders_at_once or job.placement.peaks["encode"] > both
    assert {(False, False), (True, True)} <= {*found} and (False, True) not in found
    assert not planned(79).placement.encoders_at_once


@given(st.floats(8, 100), st.sampled_from(["exact", "turbo4"]), st.sampled_from([4, 5]))
def test_a_dit_that_loads_while_the_prompt_encodes_has_room_to(gpu, preset, seconds):
    job = planned(gpu, preset=preset, seconds=seconds)
    placement, needs = job.placement, job.needs
    if placement.loads_early and not placement.together:
        both = needs.blocks(placement.split.resident) + needs.encode() + needs.loading()
        assert both == placement.peaks["encode"] <= gpu * GIB - CONTEXT
    assert placement.loads_early or not placement.together


def test_a_small_card_loads_early_unless_its_blocks_leave_too_little_room():
    usual = [planned(gpu, host=16, preset="turbo4").placement for gpu in (8, 12, 16, 24)]
    assert [(placement.together, placement.loads_early) for placement in usual] == [(False, True)] * 4
    # So small a clip needs little to sample, and so its blocks fill the card.
    assert not planned(12, preset="turbo4", short_edge=256).placement.loads_early


def test_fast_has_8_bit_linear_layers_from_ampere_on():
    turing, ampere, ada = (planned(24, preset="fast", capability=card) for card in ((7, 5), (8, 6), (8, 9)))
    assert [job.settings.linear_layers for job in (turing, ampere, ada)] == ["plain", "auto", "auto"]
    assert turing.placement.split.resident < ampere.placement.split.resident == ada.placement.split.resident


@given(
    st.floats(3, 100), st.integers(4, 15), st.sampled_from([256, 768, 1440]), st.sampled_from([1, 1, 4]), st.booleans()
)
def test_a_plan_is_within_its_budget_and_a_refusals_advice_fits(gpu, seconds, edge, gpus, fast):
    common = {"gpus": gpus, "preset": "turbo" if fast else "exact"}
    found = planned(gpu, **common, seconds=seconds, short_edge=edge)
    if not found.refusal:
        placement = found.placement
        assert placement.gpu_bytes + CONTEXT <= gpu * GIB
        assert placement.mapped >= 0
        assert gpus == 1 or placement.split.chunks == 1
        return
    assert planned(
        float(re.search(r"needs ([\d.]+)", found.refusal)[1]), **common, seconds=seconds, short_edge=edge
    ).placement
    if shorter := re.search(r"--seconds ([\d.]*\d)", found.refusal):
        assert planned(gpu, **common, seconds=float(shorter[1]), short_edge=edge).placement
    if smaller := re.search(r"--width (\d+) --height (\d+)", found.refusal):
        assert planned(gpu, **common, seconds=seconds, width=int(smaller[1]), height=int(smaller[2])).placement


def test_a_long_wait_on_a_cpu_is_announced():
    def warnings(machine, **fields):
        request = h3.Request(prompt="A red ball", **fields)
        return plan_job(request, load_settings(), find_model("demo"), machine).warnings

    assert warnings(Machine(cpu=True)) == ()
    assert re.search(r"on the CPU, and take very roughly \d+ hours", warnings(Machine(cpu=True), short_edge=768)[-1])
    assert not any("CPU" in line for line in warnings(Machine("A card", (9, 0)), short_edge=768))


def test_a_refusal_says_what_would_fit():
    assert re.search(
        r"for sampling.*would fit with --seconds .* or with --width", planned(11, seconds=15, short_edge=1088).refusal
    )
    assert "of host memory" in planned(24, settings={"memory": {"max_host": 2}}).refusal


def test_a_timed_card_has_an_expected_duration():
    first = planned(79, steps=10)
    assert first.expected_seconds is None
    needs = first.needs
    timings.remember("A card", needs, first.placement, {"encode": 3, "load": 5, "denoise": 50, "decode": 4})
    assert planned(79, steps=10).expected_seconds == pytest.approx(62)
    assert planned(79, steps=20).to_json()["plan"]["expected_seconds"] == pytest.approx(112)
    assert (
        planned(79, steps=10, preset="fast").expected_seconds
        < 45
        < 300
        < planned(79, steps=10, seconds=15).expected_seconds
    )
    assert timings.expected_seconds("Another card", needs, place(needs, Machine())) is None
    timings.timings_path().write_text('{"format": 1, "cards": [')
    assert planned(79).expected_seconds is None


def test_inspect_reads_the_card_without_torch(tmp_path):
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 3060, 8.6, 11900'")
    smi.chmod(0o755)
    code = "import sys, h3.cli\ntry: h3.cli.main(sys.argv[1:])\nfinally: assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "inspect", "A fox.", "--preset", "turbo4", "--max-gpu-memory", "10GiB"]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"PATH": str(tmp_path)}))
    assert (report["steps"], report["plan"]["card"], report["plan"]["gpu_budget_gib"]) == (
        4,
        "NVIDIA GeForce RTX 3060",
        10,
    )
    assert sum(report["plan"]["blocks"].values()) == 50


def test_a_budget_changes_where_blocks_are_and_not_the_clip(checkpoint):
    pipeline, size = open_model(checkpoint), {"width": 96, "height": 64, "seconds": 4}
    expected, seen, models = short(pipeline, **size), [], pipeline.models
    pipeline.settings = load_settings(memory={"max_gpu": "0.1 MiB"})
    with pytest.raises(h3.InputError, match="GiB of GPU memory"):
        pipeline.generate(h3.Request(prompt="x"), on_progress=seen.append)
    assert seen == []

    # The small model's blocks are too few and too light to be worth streaming, so the plan is told otherwise.
    heavy = Weights(stored=(GIB, GIB), resting=(4 * GIB, 4 * GIB))
    pipeline.settings = load_settings(memory={"max_gpu": 7, "max_host": 6})
    with patch("h3.planning.sizing._weights", return_value=heavy), patch("h3.planning.needs.SLOTS", 0):
        assert_identical(short(pipeline, **size), expected)
    blocks = models._dit[1].blocks
    assert [blocks.count(home) for home in ("device", "pinned", "mapped")] == [1, 0, 1]
    assert models.audio_vae._decoder is None
    pipeline.settings = load_settings()
    assert_identical(short(pipeline, **size), expected)
    assert blocks.count("device") == 2


def adapted_clip(world, model, lora):
    settings = {"preset": "fast", "attention": {"sparse": {"min_rows": 0}}}
    return short(open_model(model, world=world, **settings), prompt="A fox. " * 80, loras=lora)


def test_a_lora_on_two_ranks(checkpoint, tmp_path):
    lora = loras.write_lora(loras.draw(checkpoint), tmp_path / "a.safetensors")
    first, second = on_ranks(2, adapted_clip, checkpoint, lora)
    alone = adapted_clip(None, checkpoint, lora)
    assert_identical(first, second)
    assert distance(first, alone)[1] < 0.05 * distance(adapted_clip(None, checkpoint, None), alone)[1]


def test_a_job_on_ampere_drops_fp8_unless_it_was_asked_for_by_name():
    job = planned(24, preset="fast", capability=(8, 6), settings={"fp8": "auto"})
    assert job.settings.fp8 is False
    assert job.warnings == ("A card has no FP8 arithmetic. The linear layers run without it.",)
    with pytest.raises(h3.InputError, match="Set fp8 = false"):
        planned(24, preset="fast", capability=(8, 6), settings={"fp8": True})


def ranks_counted(world):
    shared, alone = (open_model("demo", world=each).plan(h3.Request(prompt="A fox.")) for each in (world, None))
    return shared.placement.host_bytes / alone.placement.host_bytes


def test_replicas_share_the_hosts_memory():
    assert on_ranks(2, ranks_counted, ulysses=1) == [2, 2]
