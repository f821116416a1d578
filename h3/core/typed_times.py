"""Times as people type them: 2.5, "2.5s", "0:02.5" or "end"; and spans such as "2-3.5"."""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainValidator

from h3.core.geometry import FPS

_TIME = re.compile(r"([-−+]?)(?:(\d{1,4}):)?(\d{1,9}(?:[.,]\d{0,9})?|\.\d{1,9})\s*(?:s|sec|seconds?)?")


def seconds(typed: Any) -> Any:
    if isinstance(typed, bool):
        raise ValueError(f"expected a time in seconds, not {typed}.")
    if not isinstance(typed, str):
        return typed
    if (text := typed.strip().lower()) == "end":
        return -1 / FPS
    if not (parts := _TIME.fullmatch(text)):
        raise ValueError(f"expected a time in seconds, such as 2.5 or 1:02.5, not {typed!r:.40}.")
    return (-1 if parts[1] in ("-", "−") else 1) * (60 * int(parts[2] or 0) + float(parts[3].replace(",", ".")))


def span(typed: Any) -> tuple[float, float | None]:
    """A start and an end, which is None for the clip's own."""
    ends = re.split(r"[-–—]|\.\.|\bto\b", typed.lower().strip()) if isinstance(typed, str) else typed
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(f"expected a span in seconds, such as 2-3.5, not {typed!r:.40}.")
    if ends[0] == "":  # "-2" could as well be the last two seconds, as it is for a guide
        raise ValueError(f"expected a span with its start, such as 0-2, not {typed!r:.40}.")
    start, end = 0 if ends[0] is None else seconds(ends[0]), None if _open(ends[1]) else seconds(ends[1])
    if not all(_is_time(each) for each in (start, 0 if end is None else end)):
        raise ValueError(f"expected two times from 0 on, in seconds, not {typed!r:.40}.")
    if end is not None and end <= start:
        raise ValueError(f"the span must end after it starts, and {start:g} to {end:g} s does not.")
    return float(start), None if end is None else float(end)


def _is_time(value: Any) -> bool:
    return isinstance(value, int | float | np.floating | np.integer) and bool(0 <= value < 1e9)


def _open(end: Any) -> bool:
    return end is None or (isinstance(end, str) and end.strip().lower() in ("", "end"))


Seconds = Annotated[float, BeforeValidator(seconds)]
Span = Annotated[tuple[float, float | None], PlainValidator(span)]
