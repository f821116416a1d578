"""h3 batch, which scripts/batch.py runs under torchrun."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from h3.checkpoint.model_configs import RELEASED
from h3.cli.flags import Backend, Config, Device, Gpus, Linear, Model, ModelFlags, Preset, model_flags
from h3.cli.progress import show_progress
from h3.cli.prompts import Llm, LlmUrl, llm_overrides
from h3.config.presets import Choices, for_many_jobs
from h3.config.settings import Settings
from h3.core.paths import typed_path
from h3.request import MAX_TAKES, Request

if TYPE_CHECKING:
    from h3.batch.runner import Batch
    from h3.parallel import World


def _default(meaning: str, *names: str, **limits: Any) -> Any:
    return Option(*names, **limits, help=f"{meaning}, for the jobs that do not say.")


@model_flags
def batch(
    machine: ModelFlags,
    jobs: Annotated[Path, Argument(help="JSON Lines, CSV, or one prompt a line.", show_default=False)],
    out_dir: Annotated[Path, Option(help="Takes <id>.mp4 for each job, and manifest.json.", show_default=False)],
    model: Model = RELEASED,
    preset: Preset = None,
    config: Config = None,
    attention: Backend = None,
    linear: Linear = None,
    device: Device = None,
    gpus: Gpus = 1,
    ulysses: Annotated[int | None, Option(min=1, help="Ranks that share a clip. The default is all.")] = None,
    check: Annotated[bool, Option("--check", help="Check the jobs, and make nothing.")] = False,
    keep_latents: Annotated[bool, Option("--keep-latents", help="Keep each clip's latents beside it.")] = False,
    llm: Llm = None,
    llm_url: LlmUrl = None,
    seconds: Annotated[float | None, _default("The length")] = None,
    aspect: Annotated[str | None, _default("The shape, such as 9:16")] = None,
    short_edge: Annotated[int | None, _default("In pixels")] = None,
    sampler: Annotated[str | None, _default("The sampler")] = None,
    steps: Annotated[int | None, _default("Forward passes")] = None,
    seed: Annotated[int | None, _default("The seed")] = None,
    loras: Annotated[list[str] | None, _default("FILE or FILE:SCALE, which repeats", "--lora")] = None,
    expand: Annotated[bool | None, _default("Rewrite the prompt first", "--expand")] = None,
    takes: Annotated[int, _default("Clips with consecutive seeds", min=1, max=MAX_TAKES)] = 1,
) -> None:
    """Make a clip for each job in a file. A rerun skips those that are finished."""
    flags = {"seconds": seconds, "aspect": aspect, "short_edge": short_edge, "sampler": sampler, "steps": steps}
    defaults: dict[str, Any] = flags | {"seed": seed, "loras": loras, "expand": expand}
    defaults = {name: value for name, value in defaults.items() if value is not None}
    Request(prompt="A bad flag is not the fault of every job.", **defaults)
    defaults["takes"] = takes
    overrides = machine.overrides() | llm_overrides(llm, llm_url) | ({"linear": linear} if linear else {})
    choices = Choices.read(preset, config, **overrides, **({"attention": {"backend": attention}} if attention else {}))
    settings = for_many_jobs(choices.settings())

    from h3.batch.runner import Batch
    from h3.parallel.launch import launch

    asked = Batch(typed_path(jobs), typed_path(out_dir), defaults, choices=choices, keep_latents=keep_latents)
    work = partial(_work, replace(asked, report=partial(_report, asked.jobs, asked.folder)), model, settings, check)
    if launch(work, gpus=gpus, ulysses=ulysses, device=device):
        raise Exit(1)


def _work(asked: "Batch", model: str, settings: Settings, check: bool, world: "World") -> int:
    """The number of jobs that failed."""
    from h3.pipeline import Pipeline

    with world.everyone.job():
        pipeline = Pipeline.from_pretrained(model, settings, world=world)
    watch: Any = show_progress if world.replicas == 1 else nullcontext
    outcome = replace(asked, watch=watch).run(pipeline, check_only=check)
    if world.everyone.rank == 0:
        new = f"{outcome.pending} to make" if check else f"{outcome.made} made"
        print(f"{new}, {outcome.skipped} finished before, {outcome.failed} failed", flush=True)
    return outcome.failed


def _report(jobs: Path, folder: Path, entry: dict[str, Any]) -> None:
    if entry["state"] == "done":
        line, stream = f"{folder / entry['output']}: seed {entry['seed']}, made in {entry['seconds']:.1f} s", sys.stdout
    else:
        line, stream = f"error: {jobs}, line {entry['line']}: {' '.join(entry['error'].splitlines())}", sys.stderr
    line = line.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8")
    print(line + "\n", end="", file=stream, flush=True)  # in one write, because replicas share the terminal
