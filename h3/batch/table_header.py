"""Telling a table's header from its rows, its titles and plain prompts."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from h3.batch.job_rows import COMMENT, KINDS, field_name, fields_of, is_remark
from h3.errors import InputError
from h3.request import Request

_FOR_EDITING = (name for kind in KINDS for name in (kind, *fields_of(kind)))
COLUMNS = tuple(dict.fromkeys(["id", "format", "takes", *Request.model_fields, *_FOR_EDITING]))
LISTS = ("references", "guides", "loras")

_TITLE_LINES = 20  # the most that may stand above the header
_LONGEST = 4096  # characters of a line that are looked at
_PROMPT = "pro?mp?te?s?"  # as it is often misspelt
_ANY_COLUMN = re.compile(rf"\b({_PROMPT}|{'|'.join(COLUMNS)})\b", re.IGNORECASE)


@dataclass(frozen=True)
class TableHeader:
    line: int
    delimiter: str
    names: list[str]
    numbers: list[int]  # such as 2 for "Ref 2", and 0 for a column that has none

    @property
    def is_plain(self) -> bool:
        """Whether it could hardly be a row or a prompt that happens to hold a column's name."""
        named = [name for name in self.names if name and not is_remark(name)]
        others = [name for name in named if name not in COLUMNS]
        if len(named) > max(1, 2 * len(others)):
            return not KINDS.keys() >= set(named)  # as where a job called "upscale" upscales one called "edit"
        if len(self.names) == 1:
            return named == ["prompt"]
        return any(re.fullmatch(_PROMPT, name) for name in named) and all(name.isalpha() for name in others)

    @property
    def has_a_kind(self) -> bool:
        return not KINDS.keys().isdisjoint(self.names)

    def check(self) -> None:
        for name in self.names:
            if name in COLUMNS and name not in LISTS and self.names.count(name) > 1:
                raise InputError(f"line {self.line} has the column {name!r} twice.")
            if name and name not in COLUMNS and not is_remark(name):
                close = get_close_matches(name, COLUMNS, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(COLUMNS)}."
                hint += " A name that starts with _ is ignored."
                raise InputError(f"line {self.line} has the unknown column {name!r:.80}. {hint}")
        if "prompt" not in self.names and not self.has_a_kind:
            raise InputError(f"line {self.line} is a header with no column called prompt, {', '.join(KINDS)}.")


def find_header(lines: list[str], *, is_table: bool) -> TableHeader | None:
    """The first header. In a file that is not named as a table, only a plain one counts."""
    first, last_resort = True, None
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for header in _readings(line, number):
            if not is_table and header.is_plain and (first or len(header.names) > 1):
                return header
            if is_table and ("prompt" in header.names or (header.has_a_kind and header.is_plain)):
                return header
            if is_table and header.has_a_kind:  # a line such as "Story" is a title if a plainer header follows
                last_resort = last_resort or header
        first = first and (not line.strip() or bool(COMMENT.match(line)))
    return last_resort


def plain_header(line: str, number: int) -> TableHeader | None:
    return next((header for header in _readings(line, number) if header.is_plain), None)


def _readings(line: str, number: int) -> Iterator[TableHeader]:
    if not _ANY_COLUMN.search(line := line[:_LONGEST]):
        return
    # A table of one column has no delimiter, so its prompts need no quotes around their commas.
    for delimiter in "\0\t;,|":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if not COMMENT.match(cells[0] + "."):  # a bare # heads a column of row numbers
            columns = [_column(cell) for cell in cells]
            yield TableHeader(number, delimiter, [name for name, _ in columns], [place for _, place in columns])


def _column(cell: str) -> tuple[str, int]:
    """Both "Ref 1" and "Ref 2" add to references. pandas calls its index "Unnamed: 0" on the second save."""
    name = re.sub(r"^unnamed:_\d+$", "", field_name(cell))
    numbered = re.fullmatch(r"([a-z]+)[_.]?(\d{1,9})", name)
    return (field_name(numbered[1]), int(numbered[2])) if numbered and field_name(numbered[1]) in LISTS else (name, 0)
