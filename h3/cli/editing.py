"""h3 edit, h3 extend, h3 upscale and h3 story."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from h3.changes import Change, Edit, Extend, Upscale
from h3.cli.flags import GUIDE_HELP, ModelFlags, PromptFlags, model_flags, prompt_flags
from h3.cli.running import RunFlags, check_readable, one_order, run_flags
from h3.core.paths import typed_path
from h3.errors import InputError
from h3.story import Story, StoryShot

if TYPE_CHECKING:
    from h3.record import Record

_Clip = Annotated[Path, Argument(help="A clip of h3's, its latents, or any video.", show_default=False)]
_Prompt = Annotated[str | None, Argument(help="The default is the clip's own.", show_default=False)]
_Output = Annotated[str | None, Option("--output", "-o", help="The default is a free name beside the source.")]
_Guides = Annotated[list[str] | None, Option("--guide", help=GUIDE_HELP)]
_Sound = Annotated[str | None, Option(help="Make the picture to this track, which the MP4 then carries.")]


@prompt_flags
@model_flags
@run_flags
def edit(
    flags: PromptFlags,
    machine: ModelFlags,
    run: RunFlags,
    clip: _Clip,
    prompt: _Prompt = None,
    output: _Output = None,
    during: Annotated[str | None, Option(help="The span to make again, in seconds: 2-3.5, or 2- to the end.")] = None,
    mask: Annotated[Path | None, Option(help="A picture or video, white where the clip is made again.")] = None,
    keep: Annotated[str | None, Option(help="picture, to make only the sound; or sound.")] = None,
    strength: Annotated[float | None, Option(help="The share of the steps to run. Less stays nearer.")] = None,
    context: Annotated[str | None, Option(help="Show the model only this many seconds round the span.")] = None,
    guides: _Guides = None,
) -> None:
    """Make part of a clip again: a span, a region, the sound or the picture, or all of it at a strength."""
    what = {"during": during, "mask": mask, "keep": keep, "strength": strength, "context": context, "guides": guides}
    _change(Edit(source=clip, **flags.given(prompt=prompt, **what)), output, machine, run)


@prompt_flags
@model_flags
@run_flags
def extend(
    flags: PromptFlags,
    machine: ModelFlags,
    run: RunFlags,
    clip: _Clip,
    prompt: _Prompt = None,
    output: _Output = None,
    seconds: Annotated[str | None, Option(help="How many to add. The default is 5.")] = None,
    guides: _Guides = None,
    sound: _Sound = None,
) -> None:
    """Add to the end of a clip. The times of --guide and --sound count from there."""
    fields = flags.given(prompt=prompt, seconds=seconds, guides=guides, sound=sound)
    _change(Extend(source=clip, **fields), output, machine, run)


@prompt_flags
@model_flags
@run_flags
def upscale(
    flags: PromptFlags,
    machine: ModelFlags,
    run: RunFlags,
    clip: _Clip,
    prompt: _Prompt = None,
    output: _Output = None,
    short_edge: Annotated[int | None, Option(help="In pixels, up to 1440, which is the default.")] = None,
    strength: Annotated[float | None, Option(help="The share of the steps to run again; 0.35 by default.")] = None,
    upscaler: Annotated[str | None, Option(help='A latent upscaler\'s file, or "pixels" to do without.')] = None,
) -> None:
    """Make the same take larger."""
    fields = flags.given(prompt=prompt, short_edge=short_edge, strength=strength, upscaler=upscaler)
    _change(Upscale(source=clip, **fields), output, machine, run)


@prompt_flags
@model_flags
@run_flags
def story(
    flags: PromptFlags,
    machine: ModelFlags,
    run: RunFlags,
    file: Annotated[Path | None, Argument(help="A story in TOML.", show_default=False)] = None,
    output: Annotated[str | None, Option("--output", "-o", help="The default is a free name.")] = None,
    prompt: Annotated[str | None, Option(help="In place of a file: one long shot.")] = None,
    seconds: Annotated[str | None, Option(help="The length of that shot.")] = None,
    aspect: Annotated[str | None, Option(help="Such as 9:16.")] = None,
    short_edge: Annotated[int | None, Option(help="In pixels. The default is the model's, 768.")] = None,
    guides: _Guides = None,
    sound: _Sound = None,
    folder: Annotated[Path | None, Option(help="Where finished windows are kept.")] = None,
) -> None:
    """Make a film of several shots, or one long shot. Run it again to resume, or after changing a shot."""
    fields = flags.given(
        prompt=prompt, seconds=seconds, guides=guides, aspect=aspect, short_edge=short_edge, sound=sound, folder=folder
    )
    shot = {name: fields.pop(name) for name in ("prompt", "seconds", "guides") if name in fields}
    if (file is None) != ("prompt" in shot) or (file and shot):
        raise InputError("Give either a story's file, or --prompt with --seconds and any --guide.")
    if file:
        told = Story.load(file)
        if told.width and told.height and {"aspect", "short_edge"} & fields.keys():
            own = {"aspect": f"{told.width}:{told.height}", "short_edge": min(told.width, told.height)}
            fields = own | {"width": None, "height": None} | fields
        told = told.replace(**fields)
    else:
        told = Story(shots=[StoryShot(**shot)], **fields)
    output = output or _free_name(typed_path(file or "story"), "")
    _check(output, [*told.files, *([file] if file else [])])
    run.start(one_order(told, output, run.keep_latents), run.settings(None, machine.overrides()))


def _change(change: Change, output: str | None, machine: ModelFlags, run: RunFlags) -> None:
    record = _record(change.source)
    output = output or _free_name(change.source, f"-{change.kind}")
    _check(output, change.files)
    sampler = {"sampler": change.sampler} if change.sampler else {}
    settings = run.settings(record, machine.overrides() | sampler)
    run.start(one_order(change, output, run.keep_latents), settings, record, change.source)


def _check(output: str, inputs: list[Path]) -> None:
    from h3.media import check_export

    check_export(output, inputs)
    check_readable(inputs)


def _record(source: Path) -> "Record | None":
    """None for a video that h3 did not make. A file that is no video is refused before any model is looked for."""
    from h3.media.files import blame
    from h3.media.probe import probe
    from h3.record import Record

    if source.suffix.lower() != ".safetensors":
        with blame(source):
            if probe(source).kind == "sound":
                raise InputError("it is a sound, with no picture.")
        with suppress(InputError):
            return Record.read(source)

    from h3.latents import Latents, latents_of

    # A GIF or a WebP holds no record, but its latents do.
    kept = source if source.suffix.lower() == ".safetensors" else latents_of(source)
    return Latents.load(kept).record if kept else None


def _free_name(source: Path, ending: str) -> str:
    stem = source.stem.removesuffix(".latents") + ending
    names = (source.with_name(f"{stem}{f'-{number}' if number > 1 else ''}.mp4") for number in count(1))
    return str(next(name for name in names if not os.path.lexists(name)))
