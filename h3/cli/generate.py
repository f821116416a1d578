"""h3 generate."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from h3.cli.flags import ModelFlags, RequestFlags, model_flags, request_flags
from h3.cli.running import RunFlags, check_readable, one_order, run_flags
from h3.request import Request

log = logging.getLogger(__name__)


@request_flags
@model_flags
@run_flags
def generate(
    flags: RequestFlags,
    machine: ModelFlags,
    run: RunFlags,
    output: Annotated[Path, Option("--output", "-o", help="The MP4 to write.")] = Path("out.mp4"),
    takes: Annotated[int | None, Option(help="Make this many, with consecutive seeds, and a contact sheet.")] = None,
    again: Annotated[Path | None, Option("--from", help="Take all that is not given from this MP4 of h3's.")] = None,
) -> None:
    """Make one clip, or several takes of it."""
    from h3.editing.takes import take_paths
    from h3.media import check_mp4
    from h3.record import Record

    record, changes = Record.read(again) if again else None, flags.given()
    request = None if record else Request(**changes)
    sampler = {"sampler": changes["sampler"]} if record and "sampler" in changes else {}
    settings = run.settings(record, machine.overrides() | sampler)
    if record:
        if record.edits:
            log.warning("%s was edited. Only its last request is made again, without its source.", again)
        request = record.again(changes, settings)
    assert request
    for path in [output] if takes is None else take_paths(output, takes)[:-1]:
        check_mp4(path, [*request.files, *([again] if again else [])])
    check_readable(request.files)
    if takes is None:
        run.start(one_order(request, output, run.keep_latents), settings, record, again)
    else:
        run.start(partial(_takes, request, takes, output, run.keep_latents), settings, record, again)
        print(f"{take_paths(output, takes)[-1]}: the contact sheet")


def _takes(request: Request, count: int, output: Path, keep: bool, pipeline: Any, **options: Any) -> Iterator[Any]:
    from h3.editing.takes import take_paths

    clips = pipeline.takes(request, count, output=output, keep_latents=keep, **options)
    return zip(clips, take_paths(output, count), strict=False)
