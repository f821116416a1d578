"""Jobs as JSON objects: one a line, spread over several lines, or in an array."""

import json
import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any

from h3.batch.job_rows import KINDS, Row, field_name, is_remark, unique
from h3.errors import InputError, one_line

MAX_BROKEN = 100  # finding the place of each fault takes a pass over the file

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//|```).*)*")  # a byte-order mark, where files were joined
_AS_TYPED = json.JSONDecoder(strict=False, parse_float=str)
_CHECKED = json.JSONDecoder(strict=False, object_pairs_hook=unique)


def read_objects(text: str) -> Iterator[Row]:
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    at, broken = _skip(text, 0), []
    while at < len(text):
        line = bisect(starts, at)
        try:
            if text[at] != "{":
                raise InputError('A job is a JSON object, such as {"prompt": "A cat on a piano"}.')
            typed, end = _AS_TYPED.raw_decode(text, at)
            after = _skip(text, end)
            if text[after : after + 1] not in ("", "{") and "\n" not in text[end:after]:
                raise json.JSONDecodeError("More follows the closing brace", text, after)
            row = _row(line, text[at:end], typed)
        except (ValueError, RecursionError) as error:
            row, after = Row(line, error=_explain(error)), _next_job(text, at, starts[line - 1])
            broken.append(f"line {line}: {row.error}")
            if len(broken) > MAX_BROKEN:
                raise InputError(f"over {MAX_BROKEN} jobs cannot be read. The first is on {broken[0]}") from None
            if any(_holds_another_job(text[at:after], key) for key in ("prompt", *KINDS)):
                raise InputError(f"{broken[-1]} Where the jobs after it start cannot be known.") from None
        yield row
        at = after


def _row(line: int, written: str, typed: dict[str, Any]) -> Row:
    try:
        # Only as it was typed does a seed such as 1.23E+17 show that it has lost digits.
        given = _CHECKED.decode(written) | {name: typed[name] for name in typed if field_name(name) == "seed"}
        named = ((field_name(name), value) for name, value in given.items() if value is not None)
        return Row(line, unique((name, value) for name, value in named if not is_remark(name)))
    except InputError as error:
        return Row(line, error=str(error))


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _next_job(text: str, at: int, line_start: int) -> int:
    """After a broken job: the next line that opens an object and is indented no further, so is not a part of it."""
    found = re.compile(rf"\n[ \t\ufeff]{{0,{at - line_start}}}(?=\{{)").search(text, at)
    return found.end() if found else len(text)


def _holds_another_job(skipped: str, key: str) -> bool:
    """A second `key`, or one in an object that follows another and is not in a list such as the references."""
    before, *others = re.split(rf"""(?i){key}["']\s*:""", re.sub(f"(?i)_{key}", "", skipped))
    *earlier, last = re.split(r"\}[\s,]*\{", before)
    return len(others) > 1 or bool(others and earlier and "]" not in last)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return f"Not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}."
    return f"Not valid JSON: {one_line(error)}"
