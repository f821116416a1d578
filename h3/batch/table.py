"""Jobs as the rows of a table, as spreadsheets save it and as people type it."""

import csv
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from h3.batch.job_rows import COMMENT, Row, is_remark, unique
from h3.batch.table_header import LISTS, TableHeader, plain_header
from h3.errors import InputError

log = logging.getLogger(__name__)

_QUOTING = 'Put quotes around the whole cell, and write each quote inside it as "".'
_RULE = re.compile(r"[\s|:]*---[\s|:-]*")  # under the header of a Markdown table
_SPACES_AFTER_A_CELL = re.compile(r'(?<!")((?:"")*") +$')  # an odd run of quotes ends a cell


def read_table(lines: list[str], header: TableHeader) -> Iterator[Row]:
    """A later header, as where tables were joined, takes over from there."""
    header.check()
    _check_titles(lines, header)
    at, doubtful = header.line, []  # `at` counts the lines that have been read

    def following() -> Iterator[str]:
        nonlocal at
        while at < len(lines):
            at += 1
            yield _SPACES_AFTER_A_CELL.sub(r"\1", lines[at - 1]) + "\n"

    while at < len(lines):
        first, line = lines[at], at + 1
        if (
            not first or _is_comment(first, line, header) or _RULE.fullmatch(first)
        ):  # inside a quoted cell, these are text
            at += 1
            continue
        if later := plain_header(first, line):
            later.check()
            header, at = later, at + 1
            continue
        try:
            cells = next(csv.reader(following(), delimiter=header.delimiter, skipinitialspace=True, strict=True))
            if any(_holds_rows(cell, place, header) for place, cell in enumerate(cells)):
                doubtful.append(f"{line} to {at}")
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, _fields(header, cells))
        except InputError as error:
            yield Row(line, error=str(error))
        except csv.Error as error:
            if at > line:  # where the next job starts cannot be known
                raise InputError(f"a quote on line {line} is not closed properly ({error}). {_QUOTING}") from None
            yield Row(line, error=f"A quote is out of place, or a cell is too long. {_QUOTING}")
    if doubtful:
        alike = f" So are {len(doubtful) - 1} more such runs." if doubtful[1:] else ""
        log.warning(f"Lines {doubtful[0]} look like rows, but are read as one job: a quoted cell spans them.{alike}")


def _is_comment(text: str, line: int, header: TableHeader) -> bool:
    """In a table, a tab after # belongs to a cell or ends it, so only a true space starts a comment."""
    first, *others = text.split(header.delimiter)
    if not COMMENT.match(first.replace("\t", ".") + "." if others else first):
        return False
    if others and len(others) + 1 == len(header.names) and header.names[0] == "prompt":
        log.warning(f"Line {line} is skipped as a comment. If it is a job, put its prompt in quotes: {text!r:.80}")
    return True


def _check_titles(lines: list[str], header: TableHeader) -> None:
    """A sheet that was sorted with its header has jobs above it."""
    for number, line in enumerate(lines[: header.line - 1], 1):
        cells = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=header.delimiter), [])]
        if not any(cells) or COMMENT.match(line) or re.fullmatch(r'"?sep=."?', line.strip()):
            continue
        if len(cells) == len(header.names) and all(cells) and len(cells) > 1:
            raise InputError(
                f"line {number} looks like a job, but is above the header on line {header.line}. "
                "Move the header to the top, or start a title with # and a space."
            )
        log.warning(f"Line {number} is above the header, so is taken for a title and not a job: {line!r:.80}")


def _holds_rows(cell: str, place: int, header: TableHeader) -> bool:
    """A quote that was left open ends at the next one, such as an inch mark, and takes in the rows between."""
    lines = [line for line in cell.split("\n") if line.strip()]
    if place:
        return len(lines) > 1 and all(line.count(header.delimiter) >= place for line in lines[1:])
    return len(lines) > 1 and (len(header.names) == 1 or all(header.delimiter in line for line in lines[:-1]))


def _fields(header: TableHeader, cells: list[str]) -> dict[str, Any]:
    advice = f"Put quotes around a cell that holds {header.delimiter!r}."
    if len(cells) > len(header.names):
        raise InputError(f"The row has {len(cells)} cells for {len(header.names)}, so one is under no column. {advice}")
    fields: dict[str, Any] = {}
    for place in sorted(range(len(cells)), key=header.numbers.__getitem__):
        name, cell = header.names[place], cells[place]
        if not cell or is_remark(name) or (place == 0 and not name and cell.isdigit()):  # pandas' row numbers
            continue
        if not name:
            raise InputError(f"The cell {cell!r:.40} is under no column. {advice}")
        fields[name] = fields.get(name, []) + _items(cell) if name in LISTS else _value(name, cell)
    return fields


def _items(cell: str) -> list[Any]:
    if re.match(r'\[\s*["{\]]', cell):
        try:
            return json.loads(cell, object_pairs_hook=unique)
        except (ValueError, RecursionError):
            raise InputError(f"{cell!r:.80} is not a valid JSON list.") from None
    return [item.strip() for item in re.split(r"[|;\n]", cell) if item.strip()]


def _value(name: str, cell: str) -> str:
    if name in ("seconds", "strength"):  # never in the thousands, so a comma is a decimal one
        return cell.replace(",", ".")
    if name == "aspect":  # a spreadsheet takes 16:9 for a time, and saves 16:09:00
        return re.sub(r"^0?(\d+):0?(\d+)(:00)?$", r"\1:\2", cell)
    return cell
