"""What a shell makes of a block: its commands, with quotes, variables, loops and `~` worked out. Nothing is run."""

import shutil
import subprocess
from typing import NamedTuple

# With no PATH, every command goes to this handler, which only writes down its variables and its words.
_LISTER = r"""
exec 3>&1
command_not_found_handle() {
    for name in "${!H3_@}"; do printf '%s=%s\0' "$name" "${!name}"; done >&3
    printf '%s\0' $'\1' "$@" $'\2' >&3
}
function . { :; }
function source { :; }
PATH=/dev/null
set -efr
"""


class Command(NamedTuple):
    words: list[str]
    variables: dict[str, str]  # those that start with H3_


def commands_in(text, home, variables):
    """The block's commands, and the variables that it leaves set. `variables` are set as it starts."""
    done = subprocess.run(
        [shutil.which("bash"), "--norc", "-c", f"{_LISTER}{text}\nthe-end"],
        env={"HOME": str(home), **variables},
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    commands = []
    for listed in done.stdout.split("\2\0")[:-1]:
        pairs, words = (part.split("\0")[:-1] for part in listed.split("\1\0"))
        commands.append(Command(words, dict(pair.split("=", 1) for pair in pairs)))
    return commands[:-1], commands[-1].variables
