"""Finds the speech and on-screen text in plain words, which must reach H3 unchanged."""

import re
from dataclasses import dataclass, field

from h3.prompt import format as f
from h3.prompt.cues import SPEECH_VERBS, is_spoken
from h3.prompt.language import guess_language, named_language

_ALLUSION = re.compile(r"\b(?:style of|inspired by|reminiscent of|like in|(?:movie|film|game|song))\s*$", re.IGNORECASE)
_EMPHASIS = re.compile(
    r"(?i)(?:^|\b(?:an?|the|some|my|his|her|its|their|very|so|is|are|looks?|feels?|of|in|with|and)|,)\s*$"
)
_SENTENCE_END = r"[.!?;](?:\s|$)|[。！？\n]"
_PERSONAL = r"[?!？！]|\b(?:I|(?i:we|you|your|my|me|let's))\b"  # what talk has and description lacks
_INNER_STOP = r"\.(?=\w)|(?<=\b[MD]r)\.|(?<=\bMs)\.|(?<=\bMrs)\."  # ends no sentence
_SENTENCE = rf"(?:[^\n.!?。！？\"“<]|{_INNER_STOP})*[.!?。！？]*"
_MARKED = "|".join(
    [
        r"<d>\s*+(?:\[(?P<language>[^\W\d](?:[^\W\d]|[ ()-]){0,30})\])?((?:(?!</?d>)[\s\S])*)</d>",
        r'(?<!\d)"((?:[^"“”]|“[^"“”]*”)+)["”]',  # after a digit, it means inches
        r"“((?:[^“”]|“[^“”]*”)+)”",
        r'“([^“”"]+)"',
        r"＂([^＂]+)＂",
        r"„([^„“”]+)[“”]",
        r"«([^«»]+)»",
        r"»([^«»]+)«",
        r"「([^「」]+)」",
        r"『([^『』]+)』",
        # A single mark between letters is an apostrophe, and one before "80s" an elision.
        r"(?<![^\s:,(：])['‘](?!\d0s|\s|n')((?:[^'‘’\n]|(?<=\w)['’](?=\w))+)(?<!\s)['’](?!\w)",
    ]
)
_OPEN = r"[^\s\"“＂„«»「『'‘<{]"
# Looking ahead is limited to a long sentence's length, or the time would grow with the square of a prompt's.
_NEAR = "{0,300}"
# With no closing mark, a line runs to the end of its sentence, and on through any that sound like talk.
_UNMARKED = (
    rf"(?:\b(?i:{SPEECH_VERBS})|[说說喊问問])(?: ?[:：] *|[,:]? ?(?P<unclosed>[\"“])(?![^\"”]*+[\"”]))"
    rf"(?P<bare>{_OPEN}{_SENTENCE}(?: "
    rf"(?=[^\n.\"“<]{_NEAR}?(?:{_PERSONAL}))(?![^\n.!?]{_NEAR}[:\"“<]){_SENTENCE})*)"
)
_HEADINGS = (
    r"style|look|mood|tone|camera|lens|light(?:ing)?|colou?rs?|sounds?|audio|sfx|music|scene|setting|location|time|"
    r"background|subject|characters?|action|motion|shot|notes?|prompt|negative|title|text|caption|duration|genre"
)
# A screenplay's "Anna: Where were you?", and not a form's "Camera: Slow pan."
_PLAYED = (
    rf"(?m:^)(?![\w ]{_NEAR}\b(?i:{_HEADINGS}|{SPEECH_VERBS})\b[\w ]{_NEAR}:)"
    rf"(?P<part>[A-Z]\w*(?: \w+)?)(?: \([^()\n]*\))?: +(?P<line>{_OPEN}[^\n\"“<]*)(?m:$)"
)
_BRACKETS = r"</?d>|[][<>()|`]"
_DEEPEST = 8  # layers of brackets that are taken away one by one; text with more loses all its brackets


@dataclass(frozen=True)
class Quote:
    words: str
    spoken: bool = True  # else seen on screen
    language: str = "English"
    certain: bool = True  # False when the words around it do not say whether it is heard or seen
    marked: bool = field(default=True, compare=False)  # False when no closing mark says where it ends
    span: tuple[int, int] = field(default=(0, 0), compare=False)  # where it stood, marks included

    @property
    def written(self) -> str:
        """As the format has it."""
        return f.speech_block(self.language, self.words) if self.spoken else f'"{self.words}"'


def defuse(text: str) -> str:
    """One line of `text`, less the brackets of anything that the format would read as its own syntax."""
    syntax = "|".join(pattern.pattern for pattern in (f.LABEL, f.SHOT, f.LOOSE_SPEAKER, f.SPEECH_MARK, f.STRAY))
    text = " ".join(text.split())
    for _ in range(_DEEPEST):  # taking brackets away can bring others together
        text, changed = re.subn(f"</?d>|{syntax}", lambda match: re.sub(_BRACKETS, "", match[0]), text)
        text = " ".join(text.split())
        if not changed:
            return text
    return " ".join(re.sub(_BRACKETS, "", text).split())


def find_quotes(text: str) -> tuple[Quote, ...]:
    """The quotations in `text`, in order. Emphasis (a "cosy" room) and titles of works are not among them."""
    played = _PLAYED if _is_screenplay(text) else "(?P<line>(?!))"
    matches = list(re.finditer(f"{_MARKED}|{_UNMARKED}|{played}", text))
    quotes = list[Quote]()
    for index, match in enumerate(matches):
        words = defuse(match[match.lastindex or 0])
        start = match.start(next((group for group in ("unclosed", "bare", "line") if match[group]), 0))
        lead = text[matches[index - 1].end() if index else 0 : start]
        tail = text[match.end() : matches[index + 1].start() if index + 1 < len(matches) else None]
        before, after = re.split(_SENTENCE_END, lead.rstrip())[-1], re.split(_SENTENCE_END, tail)[0]
        if not words or _ALLUSION.search(before):
            continue
        spoken = True if match["line"] or match[0].startswith("<d>") else is_spoken(before, after)
        certain = spoken is not None
        if spoken is None:
            if quotes and lead.strip(" ,") in ("", "and", "then", "and then"):  # the next in a list
                spoken = quotes[-1].spoken
            elif re.search(r"[.,!?…。！？؟]$", words) or before.endswith((":", "：")):
                spoken = True
            elif words.islower() and _EMPHASIS.search(before):
                continue
            else:
                spoken = words.islower()
        named = (match["language"] or "").strip() or named_language(before) or named_language(after.split(",")[0])
        language = named or guess_language(words)
        quotes.append(Quote(words, spoken, language, certain, not match["bare"], (start, match.end())))
    return tuple(quotes)


def _is_screenplay(text: str) -> bool:
    """One line alone may be a heading, as in "Epic trailer: a hero falls!", unless its name is used elsewhere."""
    lines = list(re.finditer(_PLAYED, text))
    cast = len(lines) > 1 or any(len(re.findall(rf"(?i)\b{line['part']}\b", text)) > 1 for line in lines)
    return cast and any(re.search(_PERSONAL, line["line"]) for line in lines)
