"""h3 download."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from typer import Option

from h3.checkpoint.compact import compact
from h3.checkpoint.locate import label
from h3.checkpoint.model_configs import RELEASED, dit_part
from h3.cli.flags import Config, Model
from h3.cli.progress import show_progress
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.events import Monitor
from h3.request import Task

_TASK_HELP = "t2va (text, the default), fl2va (keyframes; the same files) or ref2va (references). Repeats."
_PACKAGING_HELP = "official: MiniMax's own weights. compact: ComfyUI's quantised files, about a third of the size."
_REVISION_HELP = "A commit, branch or tag to move to, for all later jobs too. main is the newest."


def download(
    task: Annotated[list[str] | None, Option(help=_TASK_HELP, show_default=False)] = None,
    packaging: Annotated[Literal["official", "compact"] | None, Option(help=_PACKAGING_HELP)] = None,
    model: Model = RELEASED,
    revision: Annotated[str | None, Option(help=_REVISION_HELP)] = None,
    preset: Annotated[str | None, Option(help="turbo or turbo4 also fetches that preset's LoRA.")] = None,
    config: Config = None,
    lora_dir: Annotated[Path | None, Option(help="A turbo LoRA in this folder need not be fetched.")] = None,
    upscaler: Annotated[bool, Option("--upscaler", help="Also fetch the network for h3 upscale.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say the size, and fetch no weights.")] = False,
) -> None:
    """Fetch the weights that a task needs, so that it works offline. Run it again to resume."""
    tasks = [name.strip().lower() for name in task or ["t2va"]]
    if unknown := set(tasks) - set(get_args(Task)):
        raise InputError(f"Unknown task {min(unknown)!r:.40}. Choose from {', '.join(get_args(Task))}.")
    if packaging == "compact":
        model = compact().repo
    elif packaging and model == compact().repo:
        model = RELEASED
    given = {name: value for name, value in (("revision", revision), ("loras", lora_dir)) if value is not None}
    settings = load_settings(preset, config, files=given)

    from h3.checkpoint.hub import bytes_left, size_text
    from h3.stages.prefetch import plan_prefetch

    plan = plan_prefetch(model, settings, {dit_part(name) for name in tasks}, upscaler=upscaler)  # type: ignore[arg-type]
    print(" at ".join(plan.commit or [model]))
    for name, files in plan.missing.items():
        print(f"  {_title(name):22} {size_text(left) if (left := bytes_left(files)) else 'already here':>12}")
    print(f"  {'To download':22} {size_text(bytes_left(plan.files)):>12}", flush=True)
    if dry_run:
        return
    with show_progress() as on_progress:
        plan.run(Monitor(on_progress))
    print("Done." + (f" Give --model {model}, or set H3_MODEL to that." if plan.commit and model != RELEASED else ""))


def _title(name: str) -> str:
    if name == "upscaler":
        return name
    part = name.removesuffix("_turbo")
    return label(part) + ("" if part == name else "'s turbo LoRA")  # type: ignore[arg-type]
