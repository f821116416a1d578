"""Times as people type them: 2.5, "2.5s", "0:02.5" or "end"; and spans such as "2-3.5"."""

import math
import re
from typing import Annotated, Any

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
    ends = re.split(r"[-–—]|\.\.|\bto\b", typed.lower()) if isinstance(typed, str) else typed
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(f"expected a span in seconds, such as 2-3.5, not {typed!r:.40}.")
    start, end = (None if str(each).strip() in ("", "end", "None") else seconds(each) for each in ends)
    if not all(each is None or (isinstance(each, int | float) and 0 <= each < math.inf) for each in (start, end)):
        raise ValueError(f"expected two times from 0 on, in seconds, not {typed!r:.40}.")
    if end is not None and end <= (start or 0):
        raise ValueError(f"the span must end after it starts, and {start or 0:g} to {end:g} s does not.")
    return float(start or 0), None if end is None else float(end)


Seconds = Annotated[float, BeforeValidator(seconds)]
Span = Annotated[tuple[float, float | None], PlainValidator(span)]
