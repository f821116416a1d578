"""`h3 generate --preset quick` at Std, as a new process, on full-size files of random weights in the page cache."""

import tempfile
from pathlib import Path
from typing import Any

from h3.bench.full_files import write_model
from h3.bench.timed_command import new_prompt, time_command


def run() -> dict[str, Any]:
    """A run of two steps goes first, so that the kernels are in their cache, as from a user's second clip on."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", str(write_model(Path(folder, "model"))), "--preset", "quick"]
        time_command([new_prompt(), *flags, "--steps", "2"])
        return time_command([new_prompt(), *flags])
