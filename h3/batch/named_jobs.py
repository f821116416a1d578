"""From a job file's rows to named jobs."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from h3.batch.hashing import changed_fields, digest_of
from h3.batch.job_rows import AnyOrder, Row
from h3.batch.jobfile import MAX_JOBS, read_rows
from h3.batch.row_orders import kind_of, named_file, read_orders
from h3.bodies import is_body
from h3.core.paths import name_fault
from h3.errors import InputError
from h3.request import MediaFile

_LONGEST_ID = 200  # bytes; the longest suffix must fit in a file name too


@dataclass(frozen=True)
class BatchJob:
    id: str
    line: int
    request: AnyOrder | None = None  # None with an error
    overrides: dict[str, Any] = field(default_factory=dict)  # of the settings
    error: str | None = None
    said: str | None = None  # with an automatic id: a hash of all that the job says, where the id's leaves some out
    sources: dict[Path, str] = field(default_factory=dict)  # the other jobs' clips that it reads, and their ids
    is_changed: bool = False  # another job edits, extends or upscales its clip, and so wants its latents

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
    """`defaults` are fields for the jobs that lack them. `cache` takes what request bodies download."""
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
            orders, overrides = read_orders(fields, folder, cache, defaults)
            if not name:
                own = read_orders(fields, folder, cache, {})[0] if defaults and is_body(fields) else orders
                name, said = _made_id(next(iter(own.values())), overrides, row, folder, cache)
                repeats[name] += 1
                name += f"_{repeats[name]}" if repeats[name] > 1 else ""
            found = [BatchJob(name + end, row.line, order, overrides, said=said) for end, order in orders.items()]
            if taken := next((job.id for job in found if folded(job.id) in lines), None):
                raise InputError(f"The id {taken!r} is taken by line {lines[folded(taken)]}.")
        except InputError as error:
            if not name or said or folded(name) in lines:
                name = f"job:{len(jobs) + 1}"  # no id that a user gives can hold a colon
            found = [BatchJob(name, row.line, error=str(error))]
        lines |= {folded(job.id): row.line for job in found}
        jobs += found
        if len(jobs) > MAX_JOBS and not is_body(row.fields):
            raise InputError(f"{path}: with their takes, it has over {MAX_JOBS:,} jobs. Split it.")
    return jobs


def _given_id(written: object) -> str | None:
    if written is None or written == "":
        return None
    name = str(written).strip().removesuffix(".mp4")
    if type(written) not in (str, int):
        raise InputError(f"The id must be text or a whole number, not {written!r:.80}.")
    if not name.isprintable() or not re.fullmatch(r'(?!\.)[^/\\:*?"<>|]+', name):
        raise InputError(f'The id {written!r:.80} names a file: it cannot start with a dot, or hold any of /\\:*?"<>|.')
    if fault := name_fault(f"{name}.mp4"):
        raise InputError(f"The id {written!r:.80} names a file, and {fault}.")
    if len(name.encode()) > _LONGEST_ID:
        raise InputError(f"The id is over the limit of {_LONGEST_ID} bytes.")
    return name


def _made_id(order: AnyOrder, overrides: dict[str, Any], row: Row, folder: Path, cache: Path) -> tuple[str, str]:
    """An id from what the row says and not where it stands, and its `said`. Neither changes if the folders move."""
    given = order.model_fields_set if is_body(row.fields) else row.fields
    fields = {name: value for name, value in changed_fields(order).items() if name in given}
    fields["loras"] = row.fields.get("loras")
    if kind := kind_of(row.fields):
        fields[kind] = named_file(row.fields, kind, folder)
        title = f"{kind} {fields[kind].stem}"
    else:
        fields["prompt"] = " ".join(unicodedata.normalize("NFKC", dict(order)["prompt"]).split())
        title = re.sub(r"^(?=\w+:)\w+_\w+:\s*(\[Shot 1\])?", "", fields["prompt"])
    words = re.findall(r"[^\W_]+", title.lower())
    short = hashlib.sha256(json.dumps(fields, sort_keys=True, default=_bare_name).encode()).hexdigest()[:6]

    def place(file: Path) -> str:
        return next((file.relative_to(top) for top in (cache, folder) if file.is_relative_to(top)), file).as_posix()

    return f"{'-'.join(words[:6])[:40].rstrip('-') or 'clip'}-{short}", digest_of([fields, overrides], place)


def _bare_name(part: Path | BaseModel) -> object:
    if isinstance(part, MediaFile):
        return part.path.name
    return part.name if isinstance(part, Path) else changed_fields(part)
