"""Every import, function, argument, field, flag and route of release e12fe67's manual is still there."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from h3.moved import MOVED, new_name
from tests.release import interface

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_a_module_that_the_manual_names_imports(module):
    assert import_module(module).__doc__


@pytest.mark.parametrize("name", RELEASED["callables"])
def test_a_call_that_worked_still_binds_the_same_way(name):
    then, now = RELEASED["callables"][name], interface.parameters(interface.find(name))
    positional = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert [each[:2] for each in now[: len(positional)]] == [each[:2] for each in positional]
    defaults = {key: default for key, _, default in now}
    assert all(key in defaults and default in (None, defaults[key]) for key, _, default in then)
    added = [each for each in now if each[0] not in {key for key, *_ in then}]
    assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added)


@pytest.mark.parametrize("name", RELEASED["errors"])
def test_an_error_is_still_caught_by_its_bases(name):
    assert set(RELEASED["errors"][name]) <= {base.__name__ for base in interface.find(name).__mro__}


@pytest.mark.parametrize("name", RELEASED["fields"])
def test_fields_keep_their_names_and_defaults(name):
    assert RELEASED["fields"][name].items() <= interface.fields(interface.find(name)).items()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags_and_needs_no_new_one(command):
    then, now = RELEASED["flags"][command], interface.flags()[command]
    assert then.keys() <= now.keys()
    assert {flag for flag in now if now[flag]} <= {flag for flag in then if then[flag]}


def test_the_presets_and_benchmarks_keep_their_names():
    assert set(RELEASED["presets"]) <= set(interface.find("h3.config.presets:preset_names")())
    assert set(RELEASED["benchmarks"]) <= set(interface.find("h3.cli.bench:NAMES"))


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_the_routes_are_still_served(tmp_path):
    assert set(RELEASED["routes"]) <= set(interface.routes(tmp_path))


@pytest.mark.parametrize("old", [*MOVED, "h3.dit.modulation", "h3.toy.measure", "h3.weights.loras.dialects"])
def test_a_moved_module_is_the_same_module_under_its_old_name(old):
    assert import_module(old) is import_module(new_name(old))
    assert import_module(old).__name__ == new_name(old)


def test_a_module_that_never_was_is_still_missing():
    with pytest.raises(ModuleNotFoundError, match=r"h3\.dit\.absent"):
        import_module("h3.dit.absent")
