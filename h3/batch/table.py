"""Jobs as the rows of a table, as spreadsheets save it and as people type it."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from h3.batch.job_rows import COMMENT, Row, field_name, is_remark
from h3.errors import InputError
from h3.request import Request

COLUMNS = ("id", "format", *Request.model_fields)

_LISTS = ("references", "loras")
_TITLE_LINES = 20  # the most that may stand above the header


@dataclass(frozen=True)
class TableHeader:
    line: int
    delimiter: str
    names: list[str]


def find_header(lines: list[str]) -> TableHeader | None:
    """The first line with a column called prompt."""
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        # A table of one column has no delimiter, so its prompts need no quotes around their commas.
        for delimiter in "\0\t;,|":
            cells = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), [])
            if "prompt" in (names := [_column(cell) for cell in cells]) and not COMMENT.match(cells[0] + "."):
                return TableHeader(number, delimiter, names)
    return None


def read_table(lines: list[str], header: TableHeader) -> Iterator[Row]:
    _check_columns(header)
    reader = csv.reader(_uncommented(lines, header), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        line = header.line + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
            if any(cells) and [_column(cell) for cell in cells] != header.names:
                yield Row(line, _fields(header, cells))
        except StopIteration:
            return
        except InputError as error:
            yield Row(line, error=str(error))
        except csv.Error as error:
            advice = 'Put quotes around the whole cell, and write each quote inside it as "".'
            if header.line + reader.line_num > line:  # where the next job starts cannot be known
                raise InputError(f"a quote on line {line} is not closed properly ({error}). {advice}") from None
            yield Row(line, error=f"A quote is out of place. {advice}")


def _uncommented(lines: list[str], header: TableHeader) -> Iterator[str]:
    """The lines under the header, with comments blank. A line inside a quoted cell is never a comment."""
    quoted = False
    for line in lines[header.line :]:
        if not quoted and COMMENT.match(line):
            line = ""
        quoted ^= line.count('"') % 2 == 1
        yield (line if quoted else line.rstrip(" ")) + "\n"


def _column(cell: str) -> str:
    """Both "Ref 1" and "Ref 2" add to references. pandas calls its index "Unnamed: 0" on the second save."""
    name = re.sub(r"^unnamed:_\d+$", "", field_name(cell))
    stem = field_name(re.sub(r"[_.]?\d+$", "", name))
    return stem if stem in _LISTS else name


def _check_columns(header: TableHeader) -> None:
    for name in header.names:
        if name in COLUMNS and name not in _LISTS and header.names.count(name) > 1:
            raise InputError(f"line {header.line} has the column {name!r} twice.")
        if name and name not in COLUMNS and not is_remark(name):
            close = get_close_matches(name, COLUMNS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(COLUMNS)}."
            raise InputError(
                f"line {header.line} has the unknown column {name!r:.80}. {hint} A name that starts with _ is ignored."
            )


def _fields(header: TableHeader, cells: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for place, cell in enumerate(cells):
        name = header.names[place] if place < len(header.names) else ""
        if not cell or is_remark(name) or (place == 0 and not name and cell.isdigit()):  # pandas' row numbers
            continue
        if not name:
            raise InputError(
                f"The cell {cell!r:.40} is under no column. Put quotes around a cell that holds {header.delimiter!r}."
            )
        fields[name] = fields.get(name, []) + _items(cell) if name in _LISTS else _value(name, cell)
    return fields


def _items(cell: str) -> list[Any]:
    if re.match(r'\[\s*["{\]]', cell):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            raise InputError(f"{cell!r:.80} is not a valid JSON list.") from None
    return [item.strip() for item in re.split(r"[|;\n]", cell) if item.strip()]


def _value(name: str, cell: str) -> str:
    if name == "seconds":  # never in the thousands, so a comma is a decimal one
        return cell.replace(",", ".")
    if name == "aspect":  # a spreadsheet takes 16:9 for a time, and saves 16:09:00
        return re.sub(r"^0?(\d+):0?(\d+)(:00)?$", r"\1:\2", cell)
    return cell
