"""Paths as users type them."""

import os
from pathlib import Path


def typed_path(path: str | os.PathLike[str]) -> Path:
    """With "~" expanded. `Path.expanduser` raises for a file called "~name"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
