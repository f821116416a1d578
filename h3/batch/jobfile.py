"""Open a job file and read it in the format that it has."""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from h3.batch.job_rows import COMMENT, FORMAT, Row
from h3.batch.objects import read_objects
from h3.batch.table import read_table
from h3.batch.table_header import find_header
from h3.core.versions import check_version
from h3.errors import InputError
from h3.media.files import blame

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
MAX_JOBS = 100_000
MAX_LINES = 10_000_000

_JSON = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv")
_OTHERS = (".xlsx", ".xls", ".ods", ".numbers", ".docx", ".rtf", ".yaml", ".yml", ".toml")


def read_rows(path: Path) -> list[Row]:
    """A fault in one job is in its Row. A fault in the whole file raises InputError."""
    with blame(path):
        if path.suffix.lower() in _OTHERS:
            raise InputError("save it as CSV, JSON Lines or plain text, in UTF-8.")
        text = _text(path)
        if stated := re.match(r"""\s*#\s*format\s*[:=]\s*["']?(\d+)""", text):
            check_version(stated[1], FORMAT, "it")
        rows = []
        for row in islice(_rows(text, path.suffix.lower()), MAX_JOBS + 2):
            if "format" in row.fields:
                check_version(row.fields.pop("format"), FORMAT, f"line {row.line}")
                if not row.fields:
                    continue
            rows.append(row)
        if not 0 < len(rows) <= MAX_JOBS:
            raise InputError(f"it has over {MAX_JOBS:,} jobs. Split it." if rows else "it holds no jobs.")
    # They come with text that is pasted from a web page. They may also be meant, so they stay.
    if pasted := [row.line for row in rows if re.search(r"[^\W\d]\xa0\w", str(row.fields.get("prompt")))]:
        more = f", as have {len(pasted) - 1} more" if pasted[1:] else ""
        log.warning(
            f"Line {pasted[0]} has no-break spaces in its prompt{more}. The model does not read them as spaces."
        )
    return rows


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        raise InputError(f'line {line} is not UTF-8. Save the file as UTF-8 (in Excel, "CSV UTF-8").') from None
    if "\0" in text:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.")
    if (text := text.replace("\r\n", "\n").replace("\r", "\n")).count("\n") > MAX_LINES:
        raise InputError(f"it has over {MAX_LINES:,} lines. Split it.")
    return text


def _rows(text: str, suffix: str) -> Iterator[Row]:
    """The name decides. Under any other name, JSON and tables are known by how they start."""
    lines = text.split("\n")
    start = next((n for n, line in enumerate(lines) if line.strip() and not COMMENT.match(line)), len(lines))
    opening = "".join(lines[start : start + 3])
    if suffix in _JSON or (suffix not in _TABLES and re.match(r"""\s*(\[\s*)?\{\s*["']""", opening)):
        return read_objects(text)
    if header := find_header(lines, is_table=suffix in _TABLES):
        return read_table(lines, header)
    if suffix in _TABLES and opening:
        raise InputError("it has no header with a column called prompt. For one prompt a line, name it .txt.")
    return _prompts(lines)


def _prompts(lines: list[str]) -> Iterator[Row]:
    for number, written in enumerate(lines, 1):
        line = written.replace("\ufeff", "").strip()
        if line.startswith(("overall_soundscape:", "non_diegetic_music:")):
            raise InputError(
                f"line {number} is part of a structured prompt, and this format has one prompt a line. "
                "Use JSON Lines or CSV."
            )
        if line and not COMMENT.match(line):
            yield Row(number, {"prompt": line})
