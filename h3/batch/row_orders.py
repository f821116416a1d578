"""From one row's fields, and the flags that fill in for it, to what the pipeline is to run."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from h3.batch.addresses import beside, lora_beside, resolve
from h3.batch.job_rows import KINDS, AnyOrder, fields_of
from h3.bodies import in_own_names, is_body, read_body
from h3.changes import Upscale
from h3.core.checked import Checked
from h3.core.typed_times import span
from h3.errors import InputError
from h3.request import MAX_TAKES, Request
from h3.request_media import local_path
from h3.story import Story

_PATHS = {"first_frame", "last_frame", "references", "guides", "sound", "mask", "upscaler"}
_SIZE_FLAGS = {"aspect", "short_edge"}
# What a spreadsheet makes of 2-3: 3-Feb, 2/3/2026, 2026-02-03, 02.03.2026, 2月3日, or the day's number, 46056.
_DATE = re.compile(r"[^\W\d]{3}|[/月]|\d([-.])\d+\1\d|^\d{5}$")


class _TakeCount(Checked):
    takes: int = Field(ge=1, le=MAX_TAKES)


def read_orders(
    row: Mapping[str, Any], folder: Path, cache: Path, defaults: Mapping[str, Any]
) -> tuple[dict[str, AnyOrder], dict[str, Any]]:
    """Each of the row's orders, by what it adds to the id; and the settings that the row overrides."""
    fields = {name: value for name, value in in_own_names(row).items() if value != "" or name == "prompt"}
    flags = {name: value for name, value in defaults.items() if name != "takes"}
    takes, overrides = fields.pop("takes", None), {}
    for name in () if is_body(fields) else fields.keys() & _PATHS:  # a body's are addresses
        if not (name == "upscaler" and fields[name] in ("auto", "pixels")):
            fields[name] = _located(fields[name], folder)
    if loras := fields.get("loras"):
        fields["loras"] = [lora_beside(folder, lora) for lora in (loras if isinstance(loras, list) else [loras])]

    if kind := kind_of(fields):
        order = _editing_order(kind, fields, folder, flags)
    elif is_body(fields):
        body = read_body(_filled_body(fields, flags), partial(resolve, folder=folder, cache=cache))
        order, overrides = body.requests[0], body.overrides
        if len(body.requests) > 1:
            if takes is not None:
                raise InputError("Give takes, or a request body with several outputs, but not both.")
            return {f"-{number}": request for number, request in enumerate(body.requests)}, overrides
    else:
        for name in fields.keys() - Request.model_fields.keys():
            if kinds := [kind for kind in KINDS if name in fields_of(kind)]:
                raise InputError(f"{name} is for a job that has a clip under {' or '.join(kinds)}.")
        order = Request(**_without_size(flags, fields.keys() & {"width", "height"}) | fields)
    return _takes(order, takes, defaults.get("takes", 1)), overrides


def kind_of(fields: Mapping[str, Any]) -> str | None:
    """The field that names the job's source or its story. None for a clip that is made anew."""
    kinds = [kind for kind in KINDS if fields.get(kind, "") != ""]
    if len(kinds) > 1:
        raise InputError(f"A job cannot have both {kinds[0]} and {kinds[1]}. Make two, and name one in the other.")
    return kinds[0] if kinds else None


def named_file(row: Mapping[str, Any], kind: str, folder: Path) -> Path:
    """A source that is another job's id comes back as a path too, for `job_order` to redirect."""
    try:
        return local_path(beside(folder, str(row[kind]) if type(row[kind]) is int else row[kind]))
    except ValueError as error:
        raise InputError(f"{kind}: {error}") from None


def _editing_order(kind: str, row: dict[str, Any], folder: Path, flags: Mapping[str, Any]) -> AnyOrder:
    file, known = named_file(row, kind, folder), fields_of(kind)
    fields = {name: value for name, value in row.items() if name != kind and value != ""}
    if stray := next((name for name in fields if name not in known), None):
        raise InputError(f"{stray!r:.80} does not go with {kind}, which takes {', '.join(known)}.")
    if "seed" in fields:
        fields["seed"] = Request(prompt="It refuses a seed that has lost digits.", seed=fields["seed"]).seed
    if "during" in fields:
        _refuse_a_date(fields["during"])
    flags = {name: value for name, value in flags.items() if name in known}
    if kind == "story":
        story = Story.load(file)
        lacking = {name: flags[name] for name in flags if name not in story.model_fields_set or dict(story)[name] == ()}
        return story.replace(**_without_size(lacking, story.width or "width" in fields) | fields)
    if "prompt" not in fields:  # the source's own is used, expanded if it was
        flags.pop("expand", None)
    flags.pop("short_edge", None)  # that is the size of the drafts, not of an upscale
    fields["source"] = file
    return KINDS[kind](**flags | fields)


def _without_size(flags: Mapping[str, Any], has_its_own: object) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if not (has_its_own and name in _SIZE_FLAGS)}


def _refuse_a_date(during: object) -> None:
    try:
        span(during)
    except ValueError:
        if _DATE.search(str(during)):
            raise InputError(
                f"during: {during!r:.40} is no span of seconds, and may be a date that a spreadsheet made of one. "
                'Write it as "2 to 3".'
            ) from None


def _takes(order: AnyOrder, given: object, usual: int) -> dict[str, AnyOrder]:
    """Seeds count up from a given one. Without one, each take draws its own."""
    upscale = isinstance(order, Upscale)
    count = _TakeCount(takes=given if given is not None else 1 if upscale else usual).takes
    if count == 1:
        return {"": order}
    if upscale and order.seed is None:
        raise InputError("An upscale keeps its source's seed, so its takes would be alike. Give it a seed.")
    return {f"-{n + 1}": order if order.seed is None else order.replace(seed=order.seed + n) for n in range(count)}


def _filled_body(body: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    def filled(given: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
        lacking = {theirs: defaults[ours] for ours, theirs in names.items() if ours in defaults}
        return lacking | {name: value for name, value in given.items() if value is not None}

    body = filled(body, {"steps": "num_inference_steps"} | {own: own for own in ("seed", "loras", "expand", "sampler")})
    if isinstance(target := body.get("target", {}), dict):
        length = {} if "seconds" in body else {"seconds": "duration_seconds"}
        canvas = {} if body.keys() & {"width", "height"} else {"aspect": "aspect_ratio", "short_edge": "short_edge"}
        body["target"] = filled(target, canvas | length)
    return body


def _located(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [item if isinstance(item, list) else _located(item, folder) for item in value]
    if isinstance(value, dict):
        return {key: _located(item, folder) if key in ("path", "source") else item for key, item in value.items()}
    return beside(folder, value)
