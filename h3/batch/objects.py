"""Jobs as JSON objects: one a line, spread over several lines, or in an array."""

import json
import re
from bisect import bisect
from collections.abc import Iterator

from h3.batch.job_rows import Row, field_name, is_remark, unique
from h3.errors import InputError, one_line

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//|```).*)*")  # a byte-order mark, where files were joined


def read_objects(text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=unique)
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    at = _skip(text, 0)
    while at < len(text):
        line = bisect(starts, at)
        try:
            if text[at] != "{":
                raise InputError('A job is a JSON object, such as {"prompt": "A cat on a piano"}.')
            fields, end = decoder.raw_decode(text, at)
            after = _skip(text, end)
            if text[after : after + 1] not in ("", "{") and "\n" not in text[end:after]:
                raise json.JSONDecodeError("More follows the closing brace", text, after)
            named = ((field_name(name), value) for name, value in fields.items() if value is not None)
            yield Row(line, unique((name, value) for name, value in named if not is_remark(name)))
            at = after
        except (ValueError, RecursionError) as error:
            yield Row(line, error=_explain(error))
            at = _next_job(text, at, starts[line - 1])


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _next_job(text: str, at: int, line_start: int) -> int:
    """After a broken job: the next line that opens an object and is indented no further, so is not a part of it."""
    found = re.compile(rf"\n[ \t\ufeff]{{0,{at - line_start}}}(?=\{{)").search(text, at)
    return found.end() if found else len(text)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return f"Not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}."
    return f"Not valid JSON: {one_line(error)}"
