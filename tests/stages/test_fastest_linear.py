"""How the settings, the card, its timings and the DiT's file settle the linear layers' arithmetic."""

import logging

import pytest
import torch

from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.errors import InputError
from h3.kernels.block import choose_kernels
from h3.planning.machine import Machine
from h3.stages.fastest_linear import LinearTimer

CPU = torch.device("cpu")
# Seconds, or None where torch has no such product.
ADA = {"int8": 2e-3, "fp8": 9e-3, "fp8-tensor": 2.2e-3}
WINDOWS = ADA | {"fp8": None}
BLACKWELL = {"int8": 9e-3, "fp8": 1e-3, "fp8-tensor": 1.2e-3}


@pytest.fixture(autouse=True)
def kept(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "h3/results"


@pytest.fixture
def choose(monkeypatch):
    """As a new process would on a made-up card. `choose.timed` lists what was timed."""

    def choose(times, in_file=None, capability=(8, 9), card="A card", **settings):
        def seconds(_, name):
            choose.timed.append(name)
            if times[name] is None:
                raise RuntimeError("not supported on this platform")
            return times[name]

        monkeypatch.setattr(LinearTimer, "_seconds", seconds)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
        timer = LinearTimer(choose_kernels("torch", CPU), CPU)
        return timer.choose(DitConfig(), load_settings(**settings), Machine(card, capability), in_file)

    choose.timed = []
    return choose


@pytest.mark.parametrize(
    ("times", "in_file", "settings", "expected"),
    [
        (ADA, None, {"linear": "auto"}, "int8"),
        (ADA, "fp8", {"linear": "auto"}, "fp8-tensor"),
        (ADA, None, {"fp8": "auto"}, "fp8-tensor"),
        (WINDOWS, None, {"fp8": "auto"}, "fp8-tensor"),
        (WINDOWS, None, {"fp8": True}, "fp8-tensor"),
        (ADA, None, {"linear": "fp8"}, "fp8"),
        (BLACKWELL, "int8", {"linear": "auto"}, "fp8"),
        (BLACKWELL, None, {"fp8": True}, "fp8"),
        (BLACKWELL, None, {"linear": "int8"}, "int8"),
    ],
)
def test_what_is_chosen(choose, times, in_file, settings, expected):
    assert choose(times, in_file, **settings) == expected


def test_older_cards(choose):
    assert choose(ADA, capability=(8, 6), linear="auto") == "int8"
    assert choose(ADA, capability=(8, 6), fp8="auto") == choose(ADA, capability=(7, 5), linear="auto") == "plain"
    assert choose.timed == ["int8"]


def test_a_product_asked_for_by_name_runs_or_raises(choose):
    with pytest.raises(InputError, match=r'fp8 do not run here \(.*not supported.*\). Set linear = "auto"'):
        choose(WINDOWS, linear="fp8")
    with pytest.raises(InputError, match="A card has no FP8 arithmetic"):
        choose(ADA, capability=(8, 6), linear="fp8-tensor")


def test_a_card_is_timed_once_and_the_choice_is_said(choose, caplog):
    with caplog.at_level(logging.INFO, "h3"):
        assert choose(ADA, linear="auto") == choose(BLACKWELL, linear="auto") == "int8"
    assert choose.timed == list(ADA)
    assert caplog.messages == ["Linear layers in int8. TFLOP/s on this card: int8 158, fp8 35, fp8-tensor 143"] * 2
    assert choose(BLACKWELL, card="Another", linear="auto") == "fp8"


def test_damaged_timings_are_made_again_and_a_failure_is_not_kept(choose, kept):
    assert choose(BLACKWELL | {"fp8": None}, linear="auto") == "fp8-tensor"
    assert choose(BLACKWELL, linear="auto") == "fp8"
    for file in kept.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert choose(ADA, linear="auto") == "int8"


def test_the_later_of_linear_and_fp8_wins():
    int8 = load_settings(linear="int8")
    assert load_settings(int8, fp8=False).linear_layers == int8.replace(fp8=False).linear_layers == "plain"
    assert (
        load_settings("fast", fp8=False).linear_layers == load_settings("fast", linear="plain").linear_layers == "plain"
    )
    assert load_settings(load_settings(fp8=True), linear="int8").approximations == ["INT8 linear layers"]
    for name in ("plain", "int8", "fp8", "fp8-tensor"):  # as a record stores it
        assert Settings(**load_settings("fast").with_linear(name).model_dump()).linear_layers == name


@pytest.mark.gpu
def test_every_product_of_this_card_is_timed(device):
    names = ["int8", "fp8", "fp8-tensor"] if torch.cuda.get_device_capability() >= (8, 9) else ["int8"]
    assert all(1 < rate < 10_000 for rate in LinearTimer(choose_kernels("auto", device), device).rates(names).values())
