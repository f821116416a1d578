"""Reading what was typed into the page's boxes. Numbers arrive as text, so that a slip can be quoted."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from h3.errors import InputError

_ANY_SEED = ("random", "-1")  # the box's placeholder, and what other tools take for it

T = TypeVar("T")


class Faults(dict[str, str]):
    """Messages by their places on the page."""

    def value(self, place: str, read: Callable[[], T], usual: T) -> T:
        """A field at fault gets its usual value, so that the rest can still be judged."""
        try:
            return read()
        except InputError as error:
            self.setdefault(place, str(error))
            return usual


def notes_of(kind: str, texts: dict[str, str]) -> list[dict[str, Any]]:
    """As the page shows them. The kinds "error" and "missing" stop a job, and "warning" does not."""
    return [{"at": at, "kind": kind, "text": text} for at, text in texts.items()]


def whole(text: str, what: str, least: int, most: int) -> int | None:
    if not (text := text.strip()):
        return None
    if not text.isdecimal():
        raise InputError(f"{what} must be a whole number, not {quoted(text)}.")
    if len(text) > 20 or not least <= int(text) <= most:
        raise InputError(f"{what} must be {least} to {most}.")
    return int(text)


def decimal(text: str, what: str) -> float:
    """A comma is taken for the point, which is what many phones' number pads offer."""
    if not re.fullmatch(r"-?(\d{1,9}[.,]?\d*|[.,]\d+)", text.strip()):
        raise InputError(f"{what} must be a number{f', not {quoted(text)}' if text.strip() else ''}.")
    return float(text.replace(",", "."))


def typed_length(text: str, least: float, most: float) -> float:
    if not least <= (seconds := decimal(text, "The length")) <= most:
        raise InputError(f"The length must be {least} to {most} s, not {seconds:g}.")
    return seconds


def typed_seed(text: str, takes: int = 1) -> int | None:
    highest = 2**64 - max(1, takes)  # each take has the next seed
    return None if text.strip().lower() in _ANY_SEED else whole(text, "The seed", 0, highest)


def quoted(text: str) -> str:
    return f'"{text.strip():.40}"'


def as_typed(value: object) -> str:
    return "" if value is None else str(value).removesuffix(".0")
