"""Tell whoever prompts the demo model which of their words it has never met."""

from pathlib import Path

from tokenizers import Tokenizer

from h3.toy.scene import COLOURS, PITCHES, SHAPES

_NAMED, _LONGEST = 5, 24  # words, and the letters of each


def vocabulary_hint(prompt: str, processor: Path) -> str | None:
    """The demo's tokenizer has one token for each word of its world, and breaks any other word up."""
    encoding = Tokenizer.from_file(str(processor / "tokenizer.json")).encode(prompt, add_special_tokens=False)
    spans: dict[int, list[tuple[int, int]]] = {}
    for word, span in zip(encoding.word_ids, encoding.offsets, strict=True):
        spans.setdefault(word, []).append(span)
    broken = (prompt[tokens[0][0] : tokens[-1][1]] for tokens in spans.values() if len(tokens) > 1)
    unknown = list(dict.fromkeys(filter(None, ("".join(filter(str.isalpha, word))[:_LONGEST] for word in broken))))
    if not unknown:
        return None
    named = ", ".join(f'"{word}"' for word in unknown[:_NAMED]) + (" and more" if len(unknown) > _NAMED else "")
    return (
        f"The demo model does not know {named}. It knows a {_either(*SHAPES)} in {_either(*COLOURS)}, that moves or "
        f'bounces left, right, up or down, with a {_either(*PITCHES)} tone. Try "A red ball bounces to the right".'
    )


def _either(*words: str) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"
