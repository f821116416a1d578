"""Finds the speech and on-screen text in plain words, which must reach H3 unchanged."""

import re
from dataclasses import dataclass, field

from h3.prompt import format as f
from h3.prompt.language import guess_language, named_language

SPEECH_VERBS = (
    r"say(?:s|ing)?|said|(?:ask|shout|yell|whisper|scream|answer|mutter|murmur|exclaim|chant|respond)(?:s|ed|ing)?|"
    r"sings?|singing|sang|repl(?:y|ies|ied|ying)|cr(?:y|ies|ied)|tells?|told|speak(?:s|ing)?|calls? out|"
    r"(?:announc|narrat|declar|recit)(?:es?|ed|ing)"
)
_SPOKEN = (
    rf"\b(?:{SPEECH_VERBS}|voice(?:-?over)?|narrat(?:or|ion)|dialogue|lyrics|aloud|dice|grita|dit|sagt|ruft|diz|"
    r"говорит)\b|说|說|喊|问|問|唱|回答|旁白|台词|言[ういっ]|叫|話|말|외치"
)
_SURFACE = (
    r"signs?|signboard|signpost|banner|poster|billboard|(?:chalk|black|white)board|label|logo|title|caption|"
    r"subtitles?|headline|text|lettering|graffiti|(?:t-)?shirt|(?<!off-)(?<!off )screen|display|note|card|plaque|menu"
)
_SHOWN = (
    rf"\b(?:{_SURFACE}|reads?|reading|written|writes?|printed|painted|marked|label+ed|titled|spell(?:s|ing)?|"
    r"engraved|displays|types)\b|写|寫|字幕|标题|招牌|文字|看板|書"
)
# "A sign that says" is text, although it ends in a verb of speech.
_WRITING_SAYS = rf"\b(?:(?:{_SURFACE}),? (?:that |which )?say(?:s|ing))\b"
_CUE = re.compile(rf"(?P<writing>{_WRITING_SAYS})|(?P<spoken>{_SPOKEN})|(?P<shown>{_SHOWN})", re.IGNORECASE)
_ALLUSION = re.compile(r"\b(?:style of|inspired by|reminiscent of|like in|(?:movie|film|game|song))\s*$", re.IGNORECASE)
_SENTENCE_END = r"[.!?;](?:\s|$)|[。！？\n]"
_QUOTED = re.compile(
    "|".join(
        [
            r"<d>\s*(?:\[(?P<language>[^\W\d][\w ()-]{0,30})\])?((?:(?!</?d>)[\s\S])*)</d>",
            r'(?<!\d)"([^"“”]+)["”]',  # after a digit, it means inches
            r"“([^“”]+)”",
            r'“([^“”"]+)"',
            r"„([^„“”]+)[“”]",
            r"«([^«»]+)»",
            r"»([^«»]+)«",
            r"「([^「」]+)」",
            r"『([^『』]+)』",
            # A single mark between letters is an apostrophe, and one before "80s" an elision.
            r"(?<![^\s:,(：])['‘](?!\d0s|\s|n')((?:[^'‘’\n]|(?<=\w)['’](?=\w))+)(?<!\s)['’](?!\w)",
            # No marks at all: from a verb and a colon to the end of the sentence.
            rf"(?:\b(?i:{SPEECH_VERBS})|[说說喊问問])[:：] *"
            rf"(?P<bare>[^\s\"“„«»「『'‘<{{][^\n.!?。！？\"“<]*[.!?。！？]*)",
        ]
    )
)


@dataclass(frozen=True)
class Quote:
    words: str
    spoken: bool = True  # else seen on screen
    language: str = "English"
    certain: bool = True  # False when the words around it do not say whether it is heard or seen
    span: tuple[int, int] = field(default=(0, 0), compare=False)  # where it stood, marks included

    @property
    def written(self) -> str:
        """As the format has it."""
        return f.speech_block(self.language, self.words) if self.spoken else f'"{self.words}"'


def defuse(text: str) -> str:
    """One line of `text`, less the brackets of anything that the format would read as its own syntax."""
    syntax = "|".join(pattern.pattern for pattern in (f.LABEL, f.SHOT, f.LOOSE_SPEAKER, f.SPEECH_MARK, f.STRAY))
    text, changed = " ".join(text.split()), 1
    while changed:  # taking brackets away can bring others together
        text, changed = re.subn(f"</?d>|{syntax}", lambda match: re.sub(r"</?d>|[][<>()|`]", "", match[0]), text)
        text = " ".join(text.split())
    return text


def find_quotes(text: str) -> tuple[Quote, ...]:
    """The quotations in `text`, in order. Emphasis (a "cosy" room) and titles of works are not among them."""
    matches, quotes = list(_QUOTED.finditer(text)), list[Quote]()
    for index, match in enumerate(matches):
        words = defuse(match[match.lastindex or 0])
        start = match.start("bare") if match["bare"] else match.start()
        lead = text[matches[index - 1].end() if index else 0 : start]
        tail = text[match.end() : matches[index + 1].start() if index + 1 < len(matches) else None]
        before, after = re.split(_SENTENCE_END, lead.rstrip())[-1], re.split(_SENTENCE_END, tail)[0]
        if not words or _ALLUSION.search(before):
            continue
        spoken = True if match[0].startswith("<d>") else _is_spoken(before, after)
        certain = spoken is not None
        if spoken is None:
            if quotes and lead.strip(" ,") in ("", "and", "then", "and then"):  # the next in a list
                spoken = quotes[-1].spoken
            elif re.search(r"[.,!?…。！？؟]$", words) or before.endswith((":", "：")):
                spoken = True
            elif words.islower():
                continue
            else:
                spoken = False
        named = (match["language"] or "").strip() or named_language(before) or named_language(after.split(",")[0])
        quotes.append(Quote(words, spoken, named or guess_language(words), certain, (start, match.end())))
    return tuple(quotes)


def _is_spoken(before: str, after: str) -> bool | None:
    """What the nearest cue in the sentence says; None without one, or when it is too far off to trust."""
    cues = list(_CUE.finditer(before))
    if cues and len(before[cues[-1].end() :].split()) <= 6:
        last = cues[-1]
        # "The sign above the door says" and "a man under the sign says" look alike.
        if last[0].lower() in ("says", "saying") and re.match(rf"(?i)\W*(?:\w+ ){{0,3}}(?:{_SURFACE})\b", before):
            return None
        return last.lastgroup == "spoken"
    cue = _CUE.search(after)
    if cue and len(after[: cue.start()].split()) <= 4 and after[cue.end() :].strip()[-1:] not in (":", "："):
        return cue.lastgroup == "spoken"
    return None
