"""Text to sections, shots and speech. Parsing never fails and keeps every position; `check` does the judging."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from h3.prompt import format as f

_NAMES = (f.BASE_TIMELINE, *f.REFERENCE_SECTIONS)
_HEADER = re.compile(rf"^[^\S\n]*({'|'.join(_NAMES)}):", re.MULTILINE)
# "summary" is left out: plain prompts use that word too.
_TELLTALE = re.compile(rf"(?:{'|'.join(name for name in _NAMES if name != f.SUMMARY)})\**:", re.IGNORECASE)


@dataclass(frozen=True)
class Span:
    """A stretch of a prompt. Its matches carry offsets into the whole prompt."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def find(self, pattern: re.Pattern[str] | str) -> list[re.Match[str]]:
        return list(re.compile(pattern).finditer(self.source, self.start, self.end))

    def match(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.source, self.start, self.end)

    def part(self, start: int, end: int) -> "Span":
        """The stretch between two offsets, less the white space at its ends."""
        text = self.source[start:end]
        start += len(text) - len(text.lstrip())
        return Span(self.source, start, start + len(text.strip()))

    def lines(self) -> Iterator["Span"]:
        return (self.part(*line.span()) for line in self.find(r"\S[^\n]*"))


@dataclass(frozen=True)
class Section:
    name: str
    start: int
    body: Span


@dataclass(frozen=True)
class Shot:
    number: int
    start: int
    time: float | None  # seconds; None without a well-formed time
    body: Span  # after the marker and its time


@dataclass(frozen=True)
class Speech:
    """One <d> block."""

    span: Span
    language: str | None
    words: str


@dataclass(frozen=True)
class Document:
    whole: Span
    mode: f.Mode
    preamble: Span
    sections: tuple[Section, ...]

    def body(self, name: str) -> Span:
        """A section's body; an empty span if it is missing."""
        missing = Span(self.whole.source, self.whole.end, self.whole.end)
        return next((section.body for section in self.sections if section.name == name), missing)

    @property
    def bodies(self) -> dict[str, str]:
        """What `render` takes."""
        return {name: self.body(name).text for name in f.section_names(self.mode)}

    @property
    def timeline(self) -> Span:
        return self.body(f.timeline_name(self.mode))

    @property
    def shots(self) -> list[Shot]:
        timeline, shots = self.timeline, []
        for marker, end in _with_ends(timeline.find(f.SHOT), timeline.end):
            cut = f.CUT_TIME.match(timeline.source, marker.end(), end)
            time = int(cut[1]) * 60 + float(cut[2]) if cut else None
            shots.append(Shot(int(marker[1]), marker.start(), time, timeline.part((cut or marker).end(), end)))
        return shots

    @property
    def speech(self) -> list[Speech]:
        blocks = []
        for block in self.timeline.find(f.SPEECH):
            inner = f.SPEECH_MARK.sub("", block[1])
            tag = f.LANGUAGE_TAG.match(inner)
            words = " ".join(inner[tag.end() if tag else 0 :].split())
            blocks.append(Speech(self.whole.part(*block.span()), tag[1] if tag else None, words))
        return blocks


def is_structured(text: str) -> bool:
    """Whether someone wrote `text` in the format, well or badly."""
    return bool(_TELLTALE.search(text))


def parse(text: str, mode: f.Mode | None = None) -> Document:
    """Without a mode, the sections and the alignment line decide it."""
    whole = Span(text, 0, len(text))
    headers = whole.find(_HEADER)
    sections = tuple(
        Section(header[1], header.start(1), whole.part(header.end(), end))
        for header, end in _with_ends(headers, len(text))
    )
    preamble = whole.part(0, headers[0].start() if headers else len(text))
    return Document(whole, mode or _mode(preamble.text, {section.name for section in sections}), preamble, sections)


def _with_ends(matches: list[re.Match[str]], last: int) -> Iterator[tuple[re.Match[str], int]]:
    return zip(matches, [*(match.start() for match in matches[1:]), last], strict=False)


def _mode(preamble: str, names: set[str]) -> f.Mode:
    if f.BASE_TIMELINE not in names and names & {f.DEFINITIONS, f.RETENTION, f.REFERENCE_TIMELINE}:
        return "ref2va"
    if "Picture 2" in preamble:
        return "fl2va"
    if "Picture 1" in preamble:
        return "l2va" if "align" in preamble else "i2va"
    return "t2va"
