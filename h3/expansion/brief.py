"""What a request's inputs fix about its prompt."""

import re
from dataclasses import dataclass

from h3.inputs.types import Inputs
from h3.prompt import Context, Mode, Quote, find_quotes

SHORTEST_SHOT = 1.2  # seconds, on average


@dataclass(frozen=True)
class Brief:
    """One request to expand."""

    words: str
    inputs: Inputs
    quotes: tuple[Quote, ...]

    @classmethod
    def of(cls, words: str, inputs: Inputs) -> "Brief":
        words = re.sub(r'\\"([^"]*)\\"', r"“\1”", words)  # as copied out of JSON, or typed within a quotation
        return cls(words, inputs, find_quotes(words))

    @property
    def mode(self) -> Mode:
        return _mode(self.inputs)

    @property
    def most_shots(self) -> int:
        return max(1, int(self.inputs.seconds / SHORTEST_SHOT))

    @property
    def context(self) -> Context:
        return prompt_context(self.inputs, self.quotes)


def prompt_context(inputs: Inputs, quotes: tuple[Quote, ...] = ()) -> Context:
    return Context(_mode(inputs), inputs.seconds, tuple(inputs.labels), quotes)


def _mode(inputs: Inputs) -> Mode:
    roles = [item.role for item in inputs.items]
    if roles == ["first"]:
        return "i2va"
    return "l2va" if roles == ["last"] else inputs.task
