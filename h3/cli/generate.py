"""h3 generate and h3 decode."""

import logging
import signal
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from h3.checkpoint.model_configs import RELEASED
from h3.cli.flags import Config, Device, ModelFlags, Preset, RequestFlags, model_flags, request_flags
from h3.cli.progress import show_progress
from h3.cli.prompts import Llm, LlmUrl, llm_overrides
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.paths import typed_path
from h3.errors import InputError
from h3.request import Request

if TYPE_CHECKING:
    from h3.clip import Clip
    from h3.parallel import World

log = logging.getLogger(__name__)

Backend = Annotated[str | None, Option(help="The attention back end. The default is auto.")]
Gpus = Annotated[int, Option(min=1, max=64, help="Start this many ranks on this host, one for each GPU.")]
KeepLatents = Annotated[
    bool, Option("--keep-latents", help="Leave NAME.latents.safetensors beside the clip, to edit or export it later.")
]
_Model = Annotated[
    str | None, Option(envvar="H3_MODEL", help=f'A Hub id, a folder, or "demo". The default is {RELEASED}.')
]


@request_flags
@model_flags
def generate(
    flags: RequestFlags,
    machine: ModelFlags,
    output: Annotated[Path, Option("--output", "-o", help="The MP4 to write.")] = Path("out.mp4"),
    keep_latents: KeepLatents = False,
    model: _Model = None,
    preset: Preset = None,
    config: Config = None,
    attention: Backend = None,
    device: Device = None,
    gpus: Gpus = 1,
    llm: Llm = None,
    llm_url: LlmUrl = None,
    again: Annotated[Path | None, Option("--from", help="Take all that is not given from this MP4 of h3's.")] = None,
) -> None:
    """Make one clip."""
    from h3.media import check_mp4
    from h3.record import Record

    overrides: dict[str, Any] = {"attention": {"backend": attention}} if attention else {}
    overrides |= machine.overrides() | llm_overrides(llm, llm_url)
    if again:
        record, changes = Record.read(again), flags.given()
        overrides |= {"sampler": changes["sampler"]} if "sampler" in changes else {}
        settings, model = record.to_settings(preset, config, **overrides), model or record.model
        if model != record.model and str(typed_path(model).resolve()) != record.model:
            log.warning("%s was made with %s, and --model or H3_MODEL names %s.", again, record.model, model)
        if record.edits:
            log.warning("%s was edited. Only its last request is made again, without its source.", again)
        request = record.again(changes, settings)
    else:
        request, settings = flags.request(), load_settings(preset, config, **overrides)
    check_mp4(output, [*request.files, *([again] if again else [])])
    if gpus == 1:
        _tidy_up_when_terminated()

    from h3.parallel.launch import launch

    launch(partial(_generate, model or RELEASED, settings, request, output, keep_latents), gpus=gpus, device=device)


def _generate(model: str, settings: Settings, request: Request, output: Path, keep: bool, world: "World") -> None:
    from h3.pipeline import Pipeline

    pipeline = Pipeline.from_pretrained(model, settings, world=world)
    with nullcontext() if world.rank else show_progress() as on_progress:
        clip = pipeline.generate(request, output=output, keep_latents=keep, on_progress=on_progress)
    if world.rank == 0:
        _report(clip, output)


@model_flags
def decode(
    machine: ModelFlags,
    latents: Annotated[Path, Argument(help="A .latents.safetensors file.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The default is the first run's name.")] = None,
    model: Annotated[str | None, Option(help="The default is the model that sampled the latents.")] = None,
    device: Device = None,
) -> None:
    """Finish a clip from its kept latents."""
    from h3.latents import Latents
    from h3.pipeline import Pipeline

    _tidy_up_when_terminated()
    kept = Latents.load(latents)
    if output is None:
        output = latents.with_name(latents.stem.removesuffix(".latents") + ".mp4")
        if typed_path(output).exists():
            raise InputError(f"{output} is there already. Give -o another name, or that one to replace it.")
    stored = {name: value for name, value in kept.record.settings.items() if name in ("dtype", "files")}
    settings = load_settings(Settings(**stored), **machine.overrides())
    pipeline = Pipeline.from_pretrained(model or kept.record.model, settings, device=device)
    with show_progress() as on_progress:
        clip = pipeline.decode(kept, output=output, on_progress=on_progress)
    _report(clip, output)


def _tidy_up_when_terminated() -> None:
    """Unwinding removes the half-written MP4. Several ranks cannot do this: they may be waiting in a collective."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _report(clip: "Clip", output: Path) -> None:
    record = clip.record
    print(f"{output}: {record.width}x{record.height}, {clip.seconds:.2f} s, seed {clip.seed}")
