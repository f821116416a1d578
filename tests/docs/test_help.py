"""Each command's --help opens with examples, and lists every flag once, the common ones first."""

import re

import pytest

from h3.cli import main
from h3.cli.help_examples import OPENINGS
from h3.cli.help_text import SUBJECTS
from tests.docs.commands import commands, flags_of


@pytest.fixture
def help_of(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*command, "--help"])
        return capsys.readouterr().out

    return help_of


@pytest.mark.parametrize("name", commands())
def test_a_commands_help(name, help_of):
    text = help_of(name)
    titles = [title for title in re.findall(r"(?m)^(\w[\w ]+):$", text) if title != "Arguments"]
    assert titles[:2] == ["Examples", "Common flags"]
    assert re.search(rf"(?m)^  (\S+=\S+ )?h3 {name}\b", text.partition("Common flags")[0])

    spellings = re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)", text)
    assert sorted(flag for listed in spellings for flag in listed.split(", ")) == sorted(flags_of(name))
    common = OPENINGS[name].common.split()
    assert all(flag in listed.split(", ") for flag, listed in zip(common, spellings[: len(common)], strict=True))
    assert [param.name for param in commands()[name].params if not param.help] == []


def test_the_programs_help_lists_every_command(help_of):
    text = help_of()
    assert text.index("Examples:") < text.index("  generate  ")
    assert sorted(re.findall(r"(?m)^  ([a-z-]+)  ", text)) == sorted(commands())


def test_the_subjects_have_the_flags_that_there_are():
    """A flag that takes a value needs a word for it. Add a new one to SUBJECTS, in h3/cli/help_text.py."""
    listed = {entry.partition("=")[0] for entries in SUBJECTS.values() for entry in entries.split()}
    options = {option.opts[0]: option for name in commands() for option in flags_of(name).values()}
    assert listed - options.keys() == set()
    assert {flag for flag, option in options.items() if not option.is_flag} - listed == set()
