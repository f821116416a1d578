"""The structured prompt that H3 was trained on: parse, check and render."""

from h3.prompt.check import check
from h3.prompt.findings import Context, Finding
from h3.prompt.format import Mode, render
from h3.prompt.parse import Document, is_structured, parse
from h3.prompt.quotes import Quote, find_quotes

__all__ = [
    "Context",
    "Document",
    "Finding",
    "Mode",
    "Quote",
    "check",
    "find_quotes",
    "is_structured",
    "parse",
    "render",
]
