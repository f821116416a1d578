"""The commands and their flags, as the parser has them."""

from functools import cache

from typer.main import get_command

from h3.cli import build_app
from h3.cli.bench import NAMES


@cache
def commands():
    return get_command(build_app()).commands


def flags_of(name):
    options = (param for param in commands()[name].params if param.param_type_name == "option")
    return {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}


def parse(words):
    """Raises if `h3` would refuse these words before it starts."""
    context = commands()[words[0]].make_context(words[0], words[1:])
    assert words[0] != "bench" or context.params["name"] in NAMES, f"There is no benchmark {context.params['name']}."
