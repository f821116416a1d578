"""Paths as users type them, and as Windows has them."""

import os
import re
import shlex
import sys
from pathlib import Path

_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)")


def typed_path(path: str | os.PathLike[str]) -> Path:
    """With "~" expanded. `Path.expanduser` raises for a file called "~name"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def name_fault(name: str) -> str | None:
    """Why this system cannot have a file of this name, where it would not say so itself until too late.

    Windows takes "con.mp4" for the console, and "12:30.mp4" for a hidden stream of the file "12".
    """
    if sys.platform != "win32":
        return None
    if device := _DEVICE.match(name):
        return f"Windows keeps the name {device[1].upper()} for a device"
    if re.search(r'[<>:"|?*\x00-\x1f]|[. ]$', name):
        return 'on Windows a name cannot hold any of <>:"|?*, or end in a dot or a space'
    return None


def allowed_name(name: str) -> str:
    """`name`, which has none of the characters that Windows forbids, changed if it still has a `name_fault`."""
    return f"_{name.rstrip('. ')}" if name_fault(name) else name


def shell_word(text: str | Path) -> str:
    """Quoted if need be, to paste into this system's shell. cmd.exe knows no single quotes."""
    if sys.platform != "win32":
        return shlex.quote(str(text))
    return str(text) if re.fullmatch(r"[\w:\\/.-]+", str(text)) else f'"{text}"'
