"""Tell whoever prompts the demo model which of their words it has never met."""

import json
import re
from pathlib import Path

from h3.expansion.template import users_words

_WORLD = (
    "It knows a circle, square or triangle in red, orange, yellow, green, blue, purple or white, "
    "that moves or bounces left, right, up or down, with a low, middle or high tone."
)
_NAMED, _LONGEST = 5, 24  # words, and the letters of each
_WORD = re.compile(r"[^\W\d_]+")
_CAPITAL_WITHIN = re.compile(r"(?<=[A-Za-z,] )[A-Z][a-z]+\b(?! \d)")  # in a sentence, and no label such as Picture 1


def vocabulary_hint(prompt: str, processor: Path) -> str | None:
    """The demo's tokenizer has one token for each word of its world, and breaks any other word up."""
    prompt = users_words(prompt)
    tokens = json.loads((processor / "tokenizer.json").read_bytes())["model"]["vocab"]
    known = {word for token in tokens for word in _WORD.findall(token.removeprefix("Ġ"))}  # a space, in byte-level BPE
    strange = [word for word in _WORD.findall(prompt) if word not in known]
    if unknown := [word for word in strange if word.lower() not in known]:
        return f'The demo model does not know {_listed(unknown)}. {_WORLD} Try "A red ball bounces to the right".'
    if miscased := strange + _CAPITAL_WITHIN.findall(prompt):
        return f"The demo model takes a word with capitals for another word. Write {_listed(miscased)} in lower case."
    return None


def _listed(words: list[str]) -> str:
    distinct = list(dict.fromkeys(word[:_LONGEST] for word in words))
    return ", ".join(f'"{word}"' for word in distinct[:_NAMED]) + (" and more" if len(distinct) > _NAMED else "")
