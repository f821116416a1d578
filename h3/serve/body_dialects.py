"""The body of POST /v1/videos in each of its dialects: SGLang's JSON, OpenAI's form, and Request's own fields."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import UploadFile

from h3.bodies import in_own_names, is_body, names_canvas, read_body
from h3.checkpoint.model_configs import RELEASED
from h3.errors import InputError
from h3.request import Request
from h3.serve.drafts import check_takes
from h3.serve.service import Service
from h3.serve.uploads import chunks

# A form's other fields may hold JSON.
_TEXT = ("prompt", "model", "size", "task", "preset", "quality", "aspect", "sampler", "keep", "upscaler")
_IN_ALL = {"prompt", "seconds", "seed", "guides", "sound", "loras", "expand", "sampler"}
_OWN = set(Request.model_fields) - _IN_ALL  # in no other dialect
_LISTS = ("references", "conditions", "guides", "loras", "shots", "media")  # a form may repeat these
_DEEPEST = 4


@dataclass(frozen=True)
class Wish:
    fields: dict[str, Any]  # as in Order.request
    preset: str | None
    overrides: dict[str, Any]
    takes: int


def from_json(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON or a multipart form: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError(f"The body must be a JSON object, not {type(fields).__name__}.")
    return fields


def from_form(items: Iterable[tuple[str, str | UploadFile]], service: Service) -> dict[str, Any]:
    """OpenAI's clients spell nesting as `target[short_edge]` and `conditions[][uri]`. A file becomes its `uri`."""
    fields: dict[str, Any] = {}
    for name, given in items:
        value: Any = given
        if isinstance(given, UploadFile):
            value = service.uploads.uri(service.uploads.add(chunks(given.file), given.filename or name))
        elif name not in _TEXT and (given[:1] in ("[", "{") or re.fullmatch(r"-?(0|[1-9][0-9]{0,19})", given)):
            try:
                value = json.loads(given)
            except (ValueError, RecursionError) as error:
                raise InputError(f"The form field {name!r:.80} is not JSON: {error}.") from None
        keys = re.split(r"\]?\[", name.removesuffix("]"))
        if name in _LISTS and value and not isinstance(value, list):
            keys.append("")
        try:
            _place(fields, keys[:_DEEPEST], value)
        except (AttributeError, TypeError):
            raise InputError(f"The form field {name!r:.80} clashes with another.") from None
    extra = fields.pop("extra_body", {})
    if not isinstance(extra, dict):
        raise InputError("extra_body must be a JSON object.")
    return fields | extra


def _place(into: dict[str, Any], keys: list[str], value: Any) -> None:
    key, *rest = keys
    if not rest:
        if into.setdefault(key, value) != value:
            raise InputError(f"The form gives {key!r:.80} twice.")
    elif rest[0]:
        _place(into.setdefault(key, {}), rest, value)
    elif len(rest) == 1:
        into.setdefault(key, []).append(value)
    else:
        listed = into.setdefault(key, [])
        if not listed or rest[1] in listed[-1]:  # a repeated field starts the next object
            listed.append({})
        _place(listed[-1], rest[1:], value)


def read_options(body: dict[str, Any], service: Service) -> tuple[dict[str, Any], str | None, int]:
    """A change's or a story's own fields, its preset, and its number of takes."""
    fields = _given(body, service)
    return fields, fields.pop("preset", None), check_takes(fields.pop("n", 1))


def read_wish(body: dict[str, Any], service: Service) -> Wish:
    fields, resolve = _given(body, service), service.sources.resolve
    preset, loras = fields.pop("preset", None), fields.pop("loras", None)
    size, first = fields.pop("size", None), _first_frame(fields)
    if not is_body(fields) and not _OWN.isdisjoint(fields):
        takes, overrides = check_takes(fields.pop("n", 1)), {}
        if first and "first_frame" in fields:
            raise InputError("Give input_reference or first_frame, not both.")
        request = service.catalogue.with_media(fields | ({"first_frame": first} if first else {}), resolve)
    else:
        if first:
            if "conditions" in fields:
                raise InputError("Give input_reference or conditions, not both.")
            place = {"role": "reference"} if fields.get("task") == "ref2va" else {"role": "keyframe", "frame_index": 0}
            fields["conditions"] = [{"type": "image", "uri": first, **place}]
        order = read_body({"task": "fl2va" if first else "t2va", **fields}, resolve)
        request, takes, overrides = order.requests[0], len(order.requests), order.overrides
        if any(take.seed != (request.seed or 0) + number for number, take in enumerate(order.requests)):
            raise InputError("seed: the takes of one job have consecutive seeds. Send a request for each seed.")
    # OpenAI's clients may send their usual size beside SGLang's target, which wins if it says anything of the canvas.
    if size not in (None, "") and not names_canvas(fields):
        request = request.replace(**_canvas(size, service))
    return Wish(service.catalogue.fields(request) | {"loras": loras}, preset, overrides, takes)


def _given(body: dict[str, Any], service: Service) -> dict[str, Any]:
    fields = {name: value for name, value in in_own_names(body).items() if value is not None}
    _check_model(fields.pop("model", None), service.catalogue.model)
    return fields


def _check_model(named: object, served: str) -> None:
    """Clients written for SGLang or OpenAI send their usual name, and get the one model that is served."""
    usual = (served, RELEASED, RELEASED.partition("/")[2], "h3", "sora-2", "sora-2-pro")
    if named is not None and str(named).lower() not in map(str.lower, usual):
        raise InputError(f"This server runs {served}, and cannot load {named!r:.80}.")


def _first_frame(fields: dict[str, Any]) -> Any:
    given = fields.pop("input_reference", None)
    if isinstance(given, dict):
        if not (given.keys() & {"image_url", "file_id"}):
            raise InputError("input_reference needs a file, an image_url or a file_id.")
        return given.get("image_url") or given.get("file_id")
    return given


def _canvas(size: object, service: Service) -> dict[str, Any]:
    """OpenAI's sizes, such as 1280x720, are not multiples of 32. The reply's `size` is the true one."""
    if not (match := re.fullmatch(r"([1-9]\d{0,4})\s*[x×*]\s*([1-9]\d{0,4})", str(size).strip().lower())):
        raise InputError(f"size: expected WIDTHxHEIGHT, such as 1344x768, not {size!r:.40}.")
    canvas = service.catalogue.geometry.snap(int(match[1]), int(match[2]))
    return {"width": canvas.width, "height": canvas.height}
