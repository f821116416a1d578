"""What a check is told, and what it reports."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from h3.prompt.format import Mode
from h3.prompt.quotes import Quote

Severity = Literal["error", "warning"]
Faults = Iterator[tuple[int, str]]  # what a rule yields: an offset into the prompt, and a message


@dataclass(frozen=True)
class Context:
    """What is known of the request. A rule that needs something unknown is skipped."""

    mode: Mode | None = None
    seconds: float | None = None  # the clip's true length
    labels: tuple[str, ...] | None = None  # those of the input files
    quotes: tuple[Quote, ...] = ()  # speech and on-screen text that must appear unchanged


@dataclass(frozen=True)
class Finding:
    """An error breaks the format; a warning departs from MiniMax's advice. H3 itself reads any text."""

    severity: Severity
    rule: str
    message: str
    offset: int
    line: int  # from 1, like the column
    column: int

    def __str__(self) -> str:
        return f"{self.line}:{self.column}: {self.severity}: {self.message} [{self.rule}]"
