"""What every job file is read into: each job's fields as written, and its line."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from h3.changes import Edit, Extend, Upscale
from h3.errors import InputError
from h3.request import Request
from h3.story import Story

AnyOrder = Request | Edit | Extend | Upscale | Story

FORMAT = 1
COMMENT = re.compile(r"\s*((#+|//)(\s|$)|```\w*$)")  # or a Markdown fence; not "#1 fan", which is a prompt
# A job with one of these fields is of that kind. The field holds its source, or its story's file.
KINDS: dict[str, type[AnyOrder]] = {"edit": Edit, "extend": Extend, "upscale": Upscale, "story": Story}

_ALIASES = {"ref": "references", "refs": "references", "reference": "references", "lora": "loras", "guide": "guides"}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks")


@dataclass(frozen=True)
class Row:
    line: int  # where the job starts, from 1
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def field_name(written: str) -> str:
    """Such as first_frame for "First frame" or "first-frame"."""
    name = re.sub(r"[\s-]+", "_", written.replace("\ufeff", "").strip().lower())
    return _ALIASES.get(name, name)


def fields_of(kind: str) -> list[str]:
    """Those that a job of this kind may have beside it."""
    return [name for name in KINDS[kind].model_fields if name not in ("source", "shots", "folder")]


def is_remark(name: str) -> bool:
    return name in _REMARKS or name.startswith(("_", "#"))


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f"{name!r:.80} is given twice.")
        fields[name] = value
    return fields
