"""h3 doctor, with cards that are described and not at hand. The trials run here on the demo model's shapes."""

import json
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

import h3
from h3.attention.sparse import Sparse
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.cli import main
from h3.config.presets import load_settings
from h3.doctor import card_trials, diagnosis, machine_checks
from h3.doctor.forecast import DISK_RATE, BlockSeconds, MachinePace, forecast
from h3.doctor.packagings import packagings
from h3.models.dit.forward import Run
from h3.planning.machine import GIB, Machine
from h3.planning.planner import plan_job

OFFICIAL, COMPACT = packagings().values()
BLOCK, PACE = BlockSeconds(dense=0.1, sparse=0.04, ends=0.01), MachinePace(start=5, upload=20 * GIB, decode=4)
CUDA = torch.device("cuda", 0)


def card(gpu, host, capability=(8, 9)):
    return Machine("A card", capability, gpu * GIB, host * GIB)


def planned(machine, preset):
    return plan_job(h3.Request(prompt="A fox."), load_settings(preset), find_model(RELEASED, offline=True), machine)


@pytest.fixture
def doctor(capsys):
    def run(*flags):
        with pytest.raises(SystemExit) as ending:
            main(["doctor", *flags])
        out = capsys.readouterr().out
        return ending.value.code, json.loads(out) if "--json" in flags else out

    return run


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """A sound machine with this memory and disk, whose trials give BLOCK and PACE."""

    def machine(described, disk=500):
        monkeypatch.setattr(diagnosis, "this_machine", lambda *_: described)
        monkeypatch.setattr(Machine, "detect", lambda *_, **__: described)
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=disk * GIB))

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    for name in ("card", "triton"):
        monkeypatch.setattr(diagnosis, f"check_{name}", lambda _, name=name: machine_checks.Symptom(name, "ok", ""))
    monkeypatch.setattr(diagnosis, "time_block", lambda job, *_, **__: BLOCK)
    monkeypatch.setattr(diagnosis, "time_upload", lambda _: PACE.upload)
    monkeypatch.setattr(diagnosis, "time_decode", lambda *_: PACE.decode)
    return machine


def statuses(report):
    return {check["check"]: check["status"] for check in report["checks"] if check["status"] != "ok"}


def test_a_forecast_adds_up_dense_and_sparse_steps():
    parts = forecast(planned(card(80, 256), "quick"), OFFICIAL, BLOCK, PACE)
    assert parts["denoise"] == pytest.approx(4 * 5.01 + 16 * 2.01)
    assert parts["load"] == pytest.approx((48 + 35.9) / 20, rel=0.01)


def test_a_slow_bus_or_a_small_page_cache_sets_the_pace():
    roomy, cramped = planned(card(8, 256), "exact"), planned(card(8, 16), "exact")
    assert forecast(roomy, OFFICIAL, BLOCK, PACE)["denoise"] == pytest.approx(50 * 5.01)
    assert forecast(roomy, OFFICIAL, BLOCK, replace(PACE, upload=GIB))["denoise"] == pytest.approx(50 * 35.9, rel=0.01)
    assert forecast(cramped, OFFICIAL, BLOCK, PACE)["denoise"] > 50 * 30 * GIB / DISK_RATE
    assert machine_checks.check_memory(cramped, OFFICIAL).status == "warning"
    assert machine_checks.check_memory(COMPACT.resized(planned(card(12, 32), "exact")), COMPACT).status == "ok"


@pytest.mark.parametrize(
    ("gpu", "host", "disk", "files", "faults"),
    [
        (80, 256, 500, "official", {}),
        (80, 256, 100, "compact", {}),
        (24, 64, 500, "compact", {}),
        (24, 64, 20, "compact", {"Disk": "problem"}),
        (4, 64, 500, "compact", {"Memory": "problem"}),
    ],
)
def test_the_files_follow_the_memory_and_the_disk(doctor, pretend, gpu, host, disk, files, faults):
    pretend(card(gpu, host), disk)
    status, report = doctor("--json")
    assert (status, report["will_do"], report["packaging"], statuses(report)) == (
        len(faults),
        not faults,
        files,
        faults,
    )
    assert bool(report["seconds"]) == (gpu > 4)


def test_the_report_gives_the_commands_and_counts_what_is_downloaded(doctor, pretend, tmp_path):
    pretend(card(24, 64), disk=20)
    (blobs := tmp_path / "hub/models--Comfy-Org--MiniMax-H3/blobs").mkdir(parents=True)
    with (blobs / "half").open("wb") as file:
        file.truncate(30 * GIB)
    status, report = doctor()
    assert status == 0 and "the compact files (10 GiB to download) and the fast preset" in report
    assert "h3 download --packaging compact --preset fast\n" in report and "--model Comfy-Org/MiniMax-H3" in report


def test_a_trial_that_fails_is_a_problem_and_so_is_the_other_h3(doctor, pretend, monkeypatch, tmp_path):
    pretend(card(24, 64))
    monkeypatch.setattr(diagnosis, "time_block", lambda *_, **__: torch.ones(2) @ torch.ones(3))
    (tmp_path / "h3-4.5.1.dist-info").mkdir()
    (tmp_path / "h3-4.5.1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: h3\nVersion: 4.5.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, report = doctor("--json")
    assert (status, statuses(report)) == (1, {"Package": "problem", "Trial": "problem"})


def test_with_no_gpu_nothing_is_timed(doctor, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, report = doctor()
    assert status == 1 and report.startswith("PROBLEM  GPU: ") and "predicted" not in report


@pytest.mark.parametrize(
    ("capability", "built", "words"),
    [
        ((7, 5), "sm_75 sm_80", "has no bfloat16"),
        ((8, 9), "sm_80 sm_86 sm_90", "runs torch"),
        ((12, 0), "sm_80 sm_86 sm_90", "has no kernels"),
        ((12, 1), "sm_90 compute_120", "runs torch"),
    ],
)
def test_a_card_must_be_new_enough_and_known_to_torch(monkeypatch, capability, built, words):
    described = SimpleNamespace(name="RTX", major=capability[0], minor=capability[1])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: described)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    symptom = machine_checks.check_card(CUDA)
    assert words in symptom.detail and (symptom.status == "ok") == (words == "runs torch")


def test_the_trials_run_a_block_as_the_job_would(monkeypatch):
    seen, mlp = [], Run._mlp

    def watched(run, block, *rest):
        seen.append((len(run.slots), type(block.up).__name__))
        return mlp(run, block, *rest)

    def noted(attention, **call):
        modes.append(mode(attention, **call))
        return modes[-1]

    modes, mode = [], Sparse.mode
    monkeypatch.setattr(Sparse, "mode", noted)

    monkeypatch.setattr(Run, "_mlp", watched)
    monkeypatch.setattr(card_trials, "_SECONDS", 0)
    monkeypatch.setattr(card_trials, "_ROTATION", 16)
    mostly_dense = {"sparse": {"min_rows": 0, "warmup": 0.75, "dense_layers": 1}}
    pipeline = h3.Pipeline.from_pretrained("demo", "turbo4", device="cpu", attention=mostly_dense)
    job = pipeline.plan(h3.Request(prompt="A red ball", seconds=0.9))
    assert card_trials.time_block(job, pipeline.models, int8=True).ends > 0
    assert seen == [(job.needs.rows, "Adapted")] * 4 and (modes[0], modes[-1]) == ("dense", "sparse")
    decodes = iter([1.0, 1.5])
    monkeypatch.setattr(card_trials, "_seconds", lambda work, _: work() or next(decodes))
    layers = pipeline.models.configs.part("vae")["decoder_num_layers"]
    assert card_trials.time_decode(job, torch.device("cpu"), pipeline.models.configs) == 0.75 + 0.25 * layers


@pytest.mark.gpu
def test_this_card_is_timed_from_the_compact_files(doctor, monkeypatch):
    monkeypatch.setattr(card_trials, "_SECONDS", 0)
    monkeypatch.setattr(import_module("h3.cli.doctor"), "_PRESETS", ("exact", "turbo4"))
    report = doctor("--json", "--packaging", "compact")[1]
    assert statuses(report).keys() <= {"Disk"}, report
    assert report["seconds"]["exact"] > report["seconds"]["turbo4"] > 0
