"""h3 compare."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from h3.checkpoint.model_configs import RELEASED
from h3.cli.flags import Config, Device, Model, ModelFlags, RequestFlags, model_flags, request_flags
from h3.cli.progress import show_progress
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.errors import InputError

_SHEET = "side-by-side"
_COLUMNS = {
    "seconds": ("Time, s", ".1f"),
    "speed_up": ("Speed-up", ".2f"),
    "psnr": ("PSNR, dB", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "spectral": ("Spectrum, dB", ".2f"),
    "loudness": ("Loudness, dB", "+.2f"),
}


@request_flags
@model_flags
def compare(
    flags: RequestFlags,
    machine: ModelFlags,
    presets: Annotated[
        list[str] | None, Option("--preset", help="A preset or a TOML file. Repeats. The default is fast and fastest.")
    ] = None,
    out_dir: Annotated[Path, Option(help="For each clip, and side-by-side.mp4.")] = Path("outputs/compare"),
    model: Model = RELEASED,
    config: Config = None,
    device: Device = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Make one request under several presets: the time of each, and its distance from exact."""
    from h3.media import check_mp4

    request, variants = flags.request(), _variants(presets or ["fast", "fastest"], config, machine.overrides())
    for name in (*variants, _SHEET):
        check_mp4(out_dir / f"{name}.mp4", request.files)

    from h3.compare.sheet import write_side_by_side
    from h3.compare.trials import run_trials
    from h3.pipeline import Pipeline

    pipeline = Pipeline.from_pretrained(model, variants["exact"], device=device)
    with show_progress() as on_progress:
        trials = list(run_trials(pipeline, request, variants, out_dir, on_progress))
    write_side_by_side({trial.name: trial.clip for trial in trials}, out_dir / f"{_SHEET}.mp4")

    rows = {
        t.name: {"seconds": t.seconds, "speed_up": trials[0].seconds / t.seconds} | asdict(t.distance) for t in trials
    }
    if as_json:
        finite = {name: {k: v if math.isfinite(v) else None for k, v in row.items()} for name, row in rows.items()}
        print(json.dumps({"seed": trials[0].clip.seed, "presets": finite}, indent=2))
        return
    table = Table("Preset", *(title for title, _ in _COLUMNS.values()), box=None)
    for name, row in rows.items():
        table.add_row(Text(name), *(format(row[key], style) for key, (_, style) in _COLUMNS.items()))
    Console().print(table)
    print(f"Seed {trials[0].clip.seed}. The clips are in {out_dir}.")


def _variants(presets: list[str], config: Path | None, overrides: dict[str, Any]) -> dict[str, Settings]:
    """`exact` first. `config` and `overrides` are laid over every one."""
    variants = {"exact": load_settings("exact", config, **overrides)}
    if rough := variants["exact"].replace(turbo=None).approximations:  # a turbo LoRA is part of the model on trial
        raise InputError(
            f"--config applies to exact too, and {config} would give it {' and '.join(rough)}. "
            "To compare that file with exact, give it as --preset."
        )
    for preset in dict.fromkeys(preset for preset in presets if preset != "exact"):
        path = Path(preset)
        name, base = (path.stem, load_settings(config=path)) if path.suffix == ".toml" else (preset, preset)
        if name in (*variants, _SHEET):
            raise InputError(f"Two clips would be called {name}.mp4. Rename the TOML file.")
        variants[name] = load_settings(base, config, **overrides)
    return variants
