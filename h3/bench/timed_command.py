"""`h3 generate` as a new process, timed from outside by the lines that it prints."""

import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from h3.bench.workloads import TEXT_ROWS


def new_prompt() -> str:
    """One that no cache has. Each digit is a token."""
    return "".join(random.SystemRandom().choices("0123456789", k=TEXT_ROWS))


def time_command(arguments: list[str], tree: Path | None = None, *, until: str | None = None) -> dict[str, Any]:
    """`tree` is another checkout to run. With `until`, the process is stopped when that stage has ended."""
    stages: dict[str, float] = {}
    log, first, last = [], 0.0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "h3", "generate", *arguments, "--seed", "0", "-o", str(Path(folder, "a.mp4"))]
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=tree, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
            for line in child.stderr or ():
                log.append(line)
                if ended := re.fullmatch(r"(\w+): .* in ([\d.]+) s\n", line):
                    stages[ended[1]], last = float(ended[2]), time.perf_counter() - start
                    first = first or last - stages[ended[1]]
                    if ended[1] == until:
                        child.kill()
                        return {"before the first stage, s": first, "stages, s": stages}
        total = time.perf_counter() - start
    if child.returncode:
        raise RuntimeError(f"h3 generate failed: {''.join(log)[-3000:]}")
    return {
        "in all, s": total,
        "before the first stage, s": first,
        "stages, s": stages,
        "between stages, s": last - first - sum(stages.values()),
        "after the last, s": total - last,
    }
