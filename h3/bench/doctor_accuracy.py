"""`h3 doctor`'s time for a `turbo4` clip, beside the command's own, with none of Hopper's own kernels.

That preset is the hardest to predict: half of its time lies outside the steps.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from h3.bench.full_files import write_model, write_turbo
from h3.bench.timed_command import new_prompt, time_command
from h3.checkpoint.model_configs import DitConfig

_PORTABLE = 'kernels = "triton"\nattention.backend = "triton"'


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "model"))
        loras = write_turbo(Path(folder, "loras"), DitConfig()).parent
        (config := Path(folder, "portable.toml")).write_text(_PORTABLE)
        predicted = ask_doctor(config)
        generate(model, loras, config)  # the doctor's time is from the second clip on
        measured = generate(model, loras, config)
    ratio = predicted["seconds"]["turbo4"] / measured["in all, s"]
    return {"h3 doctor": predicted, "h3 generate": measured, "predicted over measured": ratio}


def ask_doctor(config: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "h3", "doctor", "--json", "--packaging", "official", "--config", str(config)]
    start = time.perf_counter()
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)  # 1 for a small disk
    taken = time.perf_counter() - start
    return {"in all, s": taken} | {key: report[key] for key in ("checks", "seconds", "seconds_by_part")}


def generate(model: Path, loras: Path, config: Path) -> dict[str, Any]:
    return time_command(
        [new_prompt(), "--preset", "turbo4", "--model", str(model), "--lora-dir", str(loras), "--config", str(config)]
    )
