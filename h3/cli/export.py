"""h3 decode and h3 export: a finished clip from what was kept of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from h3.cli.flags import Device, ModelFlags, model_flags
from h3.cli.progress import show_progress
from h3.cli.running import closing_line, tidy_up_when_terminated
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.paths import typed_path
from h3.errors import InputError

if TYPE_CHECKING:
    from h3.latents import Latents

_Model = Annotated[str | None, Option(help="The default is the model that sampled the latents.")]


@model_flags
def decode(
    machine: ModelFlags,
    latents: Annotated[Path, Argument(help="A .latents.safetensors file.")],
    output: Annotated[str | None, Option("--output", "-o", help="The default is the first run's name.")] = None,
    model: _Model = None,
    device: Device = None,
) -> None:
    """Finish a clip from its kept latents."""
    from h3.latents import Latents

    kept = Latents.load(latents)
    if output is None:
        output = str(latents.with_name(latents.stem.removesuffix(".latents") + ".mp4"))
        if typed_path(output).exists():
            raise InputError(f"{output} is there already. Give -o another name, or that one to replace it.")
    _decode(kept, output, model, device, machine, lossless=False)


@model_flags
def export(
    machine: ModelFlags,
    clip: Annotated[Path, Argument(help="A clip, or its latents.", show_default=False)],
    output: Annotated[str, Option("--output", "-o", help=".mov, .wav, .gif, .webp, .mp4, or FOLDER/ for PNGs.")],
    lossless: Annotated[bool, Option("--lossless", help="For .mov, in place of ProRes; and for .webp.")] = False,
    model: _Model = None,
    device: Device = None,
) -> None:
    """Save a clip in another format: from its latents where they were kept, so that it has never been through H.264."""
    from h3.editing.best_copy import best_latents, convert
    from h3.media import check_export

    check_export(output, [clip := typed_path(clip)], lossless=lossless)
    if latents := best_latents(clip):
        _decode(latents, output, model, device, machine, lossless=lossless)
    else:
        tidy_up_when_terminated()
        convert(clip, output, lossless=lossless)
        print(output)


def _decode(
    latents: "Latents", output: str, model: str | None, device: str | None, machine: ModelFlags, *, lossless: bool
) -> None:
    from h3.pipeline import Pipeline

    tidy_up_when_terminated()
    stored = {key: value for key, value in latents.record.settings.items() if key in ("dtype", "files", "decoder_bits")}
    settings = load_settings(Settings(**stored), **machine.overrides())
    pipeline = Pipeline.from_pretrained(model or latents.record.model, settings, device=device)
    with show_progress() as on_progress:
        clip = pipeline.decode(latents, output=output, on_progress=on_progress, lossless=lossless)
    print(closing_line(clip, output))
