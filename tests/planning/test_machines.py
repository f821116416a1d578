"""Machines that are not at hand: unified memory, several GPUs, and those whose GPU or Triton cannot be used."""

import sys
import sysconfig
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.cli import main
from h3.config.presets import load_settings
from h3.parallel.world import World
from h3.planning.machine import CONTEXT, GIB, Machine
from h3.planning.placement import Room
from h3.planning.planner import plan_job
from h3.stages import allocator, device_faults
from h3.stages.device_faults import check_device, no_gpu_reason, triton_fault

CUDA = torch.device("cuda", 0)
FULL_SIZE = find_model(RELEASED, offline=True)


def planned(machine, preset="exact", **memory):
    return plan_job(h3.Request(prompt="A fox."), load_settings(preset, memory=memory), FULL_SIZE, machine)


def spark(gib):
    return Machine("GB10", (12, 1), int(gib * GIB), int(gib * GIB), unified=True)


@pytest.fixture
def smi(tmp_path, monkeypatch):
    """The only program on the PATH is an nvidia-smi with this answer, or none at all."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "CC", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(name, raising=False)

    def answer(line):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{line}'")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


@pytest.mark.parametrize("preset", ["exact", "fast", "turbo4"])
def test_std_fits_8_gib_beside_16_on_the_host(preset):
    placement = planned(Machine("A card", (8, 9), 8 * GIB, 64 * GIB), preset, max_host=16).placement
    assert placement.gpu_bytes + CONTEXT <= 8 * GIB and placement.host_bytes <= 16 * GIB


def test_a_later_pipeline_is_not_bound_by_an_earlier_ones_budget(monkeypatch):
    shares, room = [], Room(True, 50, 14, 8 * GIB + CONTEXT)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=32 * GIB))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, _: shares.append(share))
    for enforce in (True, False, False):
        allocator.Allocator(CUDA).follow(room, enforce=enforce, gpus=1)
    assert shares == [0.25, 1]


def test_a_spark_whose_page_cache_is_full_keeps_everything(monkeypatch, smi):
    card = SimpleNamespace(name="GB10", major=12, minor=1, is_integrated=1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3 * GIB, 120 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 40 * GIB)  # from an earlier job
    monkeypatch.setattr(allocator, "host_available", lambda own: 70 * GIB)
    assert (machine := allocator.this_machine(CUDA, World())).gpu_bytes == 110 * GIB
    assert planned(machine).placement.together
    smi("NVIDIA GB10, 12.1, [N/A]")
    assert machine.unified and Machine.detect().unified


@given(st.floats(1, 128), st.sampled_from(["exact", "turbo4"]), st.booleans())
def test_unified_memory_is_one_budget_and_nothing_is_pinned(gib, preset, by_flag):
    job = planned(spark(128), preset, max_host=gib) if by_flag else planned(spark(gib), preset)
    if job.refusal:
        assert gib < 16
    else:
        assert job.placement.gpu_bytes < job.placement.host_bytes <= gib * GIB - CONTEXT
        assert job.placement.split.pinned == 0


def test_several_gpus_leave_room_for_nccl():
    placement = planned(Machine("A100", (8, 0), 40 * GIB, 512 * GIB, gpus=8)).placement
    assert 40 * GIB - placement.gpu_bytes - CONTEXT > 3.3e9


def test_windows_pins_under_half_of_its_memory(monkeypatch):
    machine = Machine("A card", (8, 9), 8 * GIB, 60 * GIB)
    monkeypatch.setattr("h3.planning.machine.host_total", lambda: 64 * GIB)
    assert planned(machine, max_host=60).placement.mapped == 0
    monkeypatch.setattr("h3.planning.machine.sys", SimpleNamespace(platform="win32"))
    job = planned(machine, max_host=60)
    assert 20 * GIB < job.needs.blocks(job.placement.split.pinned) < 32 * GIB


@pytest.mark.parametrize(
    ("cuda", "driver", "visible", "words"),
    [
        ("13.0", None, None, "is for CUDA 13.0. Install NVIDIA's driver; in Docker"),
        (None, "581.57", None, "without CUDA, so it cannot use the RTX 4090.*whl/cu130"),
        ("13.0", "550.54.14", None, "needs driver 580 or later, and the RTX 4090 has 550.54.14.*whl/cu126"),
        ("12.8", "470.1", None, "needs driver 525 or later.* Update the driver.$"),
        ("13.0", "580.1", "", "CUDA_VISIBLE_DEVICES is ''"),
        ("12.8", "550.1", None, "restart the machine"),
    ],
)
def test_an_unusable_gpu_is_explained(smi, monkeypatch, cuda, driver, visible, words):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    if driver:
        smi(f"RTX 4090, {driver}")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(h3.InputError, match=words.replace("$", " This model")):
        check_device(torch.device("cpu"), FULL_SIZE, load_settings(), named=False)


def test_the_released_model_runs_on_a_cpu_only_by_name(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("h3.checkpoint.model_configs._from_hub", lambda *_: FULL_SIZE)
    with pytest.raises(SystemExit) as ending:
        main(["generate", "A fox.", "-o", str(tmp_path / "fox.mp4")])
    error = capsys.readouterr().err
    assert (ending.value.code, error.count("\n"), no_gpu_reason() in error) == (2, 1, True)
    with pytest.raises(h3.InputError, match="--device cpu"):
        h3.Pipeline.from_pretrained()
    assert h3.Pipeline.from_pretrained(device="cpu").models.device.type == "cpu"
    assert h3.Pipeline.from_pretrained("demo").models.device.type == "cpu"


def test_what_triton_lacks_is_named(smi, monkeypatch, tmp_path):
    def launch_probe(device):
        raise RuntimeError("ptxas\nfailed")

    monkeypatch.setitem(sys.modules, "h3.kernels.probe_kernel", SimpleNamespace(launch_probe=launch_probe))
    monkeypatch.setattr(device_faults, "find_spec", lambda _: True)
    monkeypatch.setattr(sysconfig, "get_config_var", lambda _: str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(h3.InputError, match=r"has no Python\.h\. Run `sudo apt install .*python3\.\d+-dev`"):
        check_device(CUDA, FULL_SIZE, load_settings(), named=True)
    check_device(CUDA, FULL_SIZE, load_settings(kernels="torch"), named=True)
    (tmp_path / "Python.h").touch()
    assert "needs a C compiler" in triton_fault(CUDA)
    monkeypatch.setenv("CC", sys.executable)
    assert "ptxas failed" in triton_fault(CUDA)


@pytest.mark.gpu
def test_this_card_runs_the_probe_and_is_described_as_its_driver_has_it():
    assert triton_fault(CUDA) is None
    ours, drivers = allocator.this_machine(CUDA, World()), Machine.detect()
    assert (ours.card, ours.capability, ours.unified) == (drivers.card, drivers.capability, drivers.unified)
