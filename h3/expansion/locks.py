"""Puts the user's quotations into a model's prose. The words come from the request, never from the model."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from h3.prompt import format as f
from h3.prompt.language import KNOWN_LANGUAGES, guess_language
from h3.prompt.quotes import Quote, find_quotes

_MARKER = re.compile(r"\{\{?(\d{1,3})\}\}?")
_SPAN = re.compile(
    rf'<d>\s*(?:\[(?P<language>[^\W\d][\w ()-]*)\])?(?P<said>(?:(?!</?d>).)*)</d>|(?<!\d)"(?P<straight>[^"]+)"|'
    rf"“(?P<curly>[^“”]+)”|(?P<bare>{_MARKER.pattern})"
)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold() or text


class Locks:
    """Serves one answer: it remembers which quotations are placed, and which markers stood for none."""

    def __init__(self, quotes: tuple[Quote, ...]) -> None:
        self._quotes = quotes
        self._by_letters = defaultdict[str, list[int]](list)
        for index, quote in enumerate(quotes):
            self._by_letters[_letters(quote.words)].append(index)
        self._placed: set[int] = set()
        self.unknown: set[int] = set()

    def filled_length(self, text: str) -> int:
        """About how long `text` will be with each marker's words in it, found without writing them."""
        numbers = (int(number) for number in _MARKER.findall(text))
        return len(text) + sum(len(self._quotes[n - 1].words) for n in numbers if 1 <= n <= len(self._quotes))

    def name(self, text: str) -> str:
        """`text` with each marker's words in its place."""

        def words(marker: re.Match[str]) -> str:
            if 1 <= int(marker[1]) <= len(self._quotes):
                return self._quotes[int(marker[1]) - 1].words
            self.unknown.add(int(marker[1]))
            return marker[0]

        return _MARKER.sub(words, text)

    def fill(self, shot: str, tidy: Callable[[str], str]) -> str:
        """A shot with its speech and on-screen text as the format has them, and `tidy` applied to the rest."""
        heard = {quote.span[0]: quote for quote in find_quotes(shot) if quote.spoken and quote.certain}
        text, position = "", 0
        for span in _SPAN.finditer(shot):
            text += tidy(shot[position : span.start()]) + self._written(span, heard.get(span.start()))
            position = span.end()
        return text + tidy(shot[position:])

    def _written(self, span: re.Match[str], heard: Quote | None) -> str:
        inner = (span["said"] or span["straight"] or span["curly"] or span["bare"] or "").strip()
        quote = self._locked(inner)
        if quote is None:  # the model's own words, or a locked line in parts
            words = self.name(inner)
            if heard and not span["bare"]:
                return f.speech_block(heard.language, words)
            return span[0] if span["said"] is not None else f'"{words}"'
        if not quote.certain and not span["bare"]:
            quote = replace(quote, spoken=heard is not None)
        # A model knows languages better than our guess does, but a weak one tags everything English.
        tagged = (span["language"] or "").strip().title()
        if tagged in KNOWN_LANGUAGES and tagged != "English" and quote.language == guess_language(quote.words):
            quote = replace(quote, language=tagged)
        return quote.written

    def _locked(self, inner: str) -> Quote | None:
        """The quotation that `inner` marks, or copies give or take case and punctuation."""
        marker = _MARKER.fullmatch(inner.rstrip(".,!?"))
        if marker:
            fits = [int(marker[1]) - 1] if 1 <= int(marker[1]) <= len(self._quotes) else []
        else:
            fits = self._by_letters.get(_letters(inner), [])
        if not fits:
            return None
        index = min(fits, key=lambda index: (index in self._placed, self._quotes[index].words != inner))
        self._placed.add(index)
        return self._quotes[index]
