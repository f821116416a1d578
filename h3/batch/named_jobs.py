"""From a job file's rows to named requests."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from h3.batch.addresses import beside, lora_beside, resolve
from h3.batch.hashing import changed_fields, digest_of
from h3.batch.job_rows import Row
from h3.batch.jobfile import read_rows
from h3.bodies import Order, in_own_names, is_body, read_body
from h3.errors import InputError
from h3.request import MediaFile, Request

_LONGEST_ID = 200  # bytes; the longest suffix must fit in a file name too
_MEDIA = {"first_frame", "last_frame", "references", "guides", "sound"}  # the fields that hold paths


@dataclass(frozen=True)
class BatchJob:
    id: str
    line: int
    request: Request | None = None  # None with an error
    overrides: dict[str, Any] = field(default_factory=dict)  # of the settings
    error: str | None = None
    said: str | None = None  # with an automatic id: a hash of all that the job says, where the id's leaves some out
    sources: tuple[str, ...] = ()  # the jobs whose clips it reads

    @property
    def output(self) -> str:
        return f"{self.id}.mp4"

    @property
    def reads(self) -> list[Path]:
        """The media that its clip is made from."""
        return self.request.files if self.request else []

    @property
    def entry(self) -> dict[str, Any]:
        """What names it in the manifest."""
        named = {"id": self.id, "line": self.line, "output": self.request and self.output, "said": self.said}
        return {key: value for key, value in named.items() if value}


def folded(name: str) -> str:
    """Ids that are equal in this form are one file on some systems: Fox and fox, or two ways to encode an accent."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def read_jobs(path: Path, cache: Path, defaults: Mapping[str, Any]) -> list[BatchJob]:
    """`defaults` are Request fields for the jobs that lack them. `cache` takes what request bodies download."""
    jobs: list[BatchJob] = []
    lines: dict[str, int] = {}  # by folded id
    repeats: Counter[str] = Counter()
    folder = path.absolute().parent
    for row in read_rows(path):
        name = said = None
        try:
            if row.error:
                raise InputError(row.error)
            fields = {key: value for key, value in row.fields.items() if key != "id"}
            name = _given_id(row.fields.get("id"))
            read = partial(_order, fields, folder, cache)
            order = read(defaults)
            if not name:
                name, said = _made_id(read({}) if defaults and is_body(fields) else order, row, (cache, folder))
                repeats[name] += 1
                name += f"_{repeats[name]}" if repeats[name] > 1 else ""
            count = len(order.requests)
            names = [name] if count == 1 else [f"{name}-{output}" for output in range(count)]
            if taken := next((each for each in names if folded(each) in lines), None):
                raise InputError(f"The id {taken!r} is taken by line {lines[folded(taken)]}.")
            requests = zip(names, order.requests, strict=True)
            found = [BatchJob(each, row.line, request, order.overrides, said=said) for each, request in requests]
        except InputError as error:
            if not name or said or folded(name) in lines:
                name = f"job:{len(jobs) + 1}"  # no id that a user gives can hold a colon
            found = [BatchJob(name, row.line, error=str(error))]
        lines |= {folded(job.id): row.line for job in found}
        jobs += found
    return jobs


def _given_id(written: object) -> str | None:
    if written is None or written == "":
        return None
    name = str(written).strip().removesuffix(".mp4")
    if type(written) not in (str, int):
        raise InputError(f"The id must be text or a whole number, not {written!r:.80}.")
    if not name.isprintable() or not re.fullmatch(r'(?!\.)[^/\\:*?"<>|]+', name):
        raise InputError(f'The id {written!r:.80} names a file: it cannot start with a dot, or hold any of /\\:*?"<>|.')
    if len(name.encode()) > _LONGEST_ID:
        raise InputError(f"The id is over the limit of {_LONGEST_ID} bytes.")
    return name


def _made_id(order: Order, row: Row, folders: tuple[Path, ...]) -> tuple[str, str]:
    """An id from what the job says and not where it stands, and its `said`. Neither changes if `folders` move."""
    request = order.requests[0]
    prompt = " ".join(unicodedata.normalize("NFKC", request.prompt).split())
    words = re.findall(r"[^\W_]+", re.sub(r"^(?=\w+:)\w+_\w+:\s*(\[Shot 1\])?", "", prompt).lower())
    given = request.model_fields_set if is_body(row.fields) else row.fields
    fields = {name: value for name, value in changed_fields(request).items() if name in given}
    fields |= {"prompt": prompt, "loras": row.fields.get("loras")}
    short = hashlib.sha256(json.dumps(fields, sort_keys=True, default=_bare_name).encode()).hexdigest()[:6]

    def place(file: Path) -> str:
        return next((file.relative_to(top) for top in folders if file.is_relative_to(top)), file).as_posix()

    return f"{'-'.join(words[:6])[:40].rstrip('-') or 'clip'}-{short}", digest_of([fields, order.overrides], place)


def _bare_name(part: Path | BaseModel) -> object:
    if isinstance(part, MediaFile):
        return part.path.name
    return part.name if isinstance(part, Path) else changed_fields(part)


def _order(fields: dict[str, Any], folder: Path, cache: Path, defaults: Mapping[str, Any]) -> Order:
    fields = in_own_names(fields)
    for name in () if is_body(fields) else fields.keys() & _MEDIA:  # a body's are addresses
        fields[name] = _located(fields[name], folder)
    if loras := fields.get("loras"):
        fields["loras"] = [lora_beside(folder, lora) for lora in (loras if isinstance(loras, list) else [loras])]
    fields = {name: value for name, value in fields.items() if value != "" or name == "prompt"}
    if is_body(fields):
        return read_body(_filled_body(fields, defaults), partial(resolve, folder=folder, cache=cache))
    sized = fields.keys() & {"width", "height"}
    lacking = {name: value for name, value in defaults.items() if not (sized and name in ("aspect", "short_edge"))}
    return Order((Request(**lacking | fields),), {})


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
