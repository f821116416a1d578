"""The errors that apply in every mode."""

import re
from collections import Counter

from h3.core.geometry import FPS, Geometry
from h3.prompt import format as f
from h3.prompt.findings import Context, Faults
from h3.prompt.parse import Document
from h3.request import MAX_SECONDS


def sections(document: Document, context: Context) -> Faults:
    wanted, seen = f.section_names(document.mode), list[str]()
    if not document.sections:
        yield 0, f"This is plain text, without the sections {', '.join(wanted)}. `h3 expand` writes them."
        return
    for section in document.sections:
        if section.name not in wanted:
            yield section.start, f"A {document.mode} prompt has no {section.name} section."
        elif section.name in seen:
            yield section.start, f"{section.name} appears twice."
        else:
            if seen and wanted.index(section.name) < wanted.index(seen[-1]):
                yield section.start, f"{section.name} must come before {seen[-1]}."
            seen.append(section.name)
    for name in wanted:
        if name in seen:
            continue
        if near := document.whole.find(rf"(?i){name.replace('_', '[ _-]')}\W{{0,3}}[:：]"):
            yield near[0].start(), f"Write this header as `{name}:` at the start of a line."
        else:
            yield document.whole.end, f"The {name} section is missing."


def empty_section(document: Document, context: Context) -> Faults:
    for section in document.sections:
        if not section.body.text:
            yield section.start, f"{section.name} is empty."


def _stated_end(document: Document) -> float | None:
    marks = document.preamble.find(r"(\d{1,3}(?:\.\d+)?)-second mark")
    return float(marks[-1][1]) if marks and document.mode in ("l2va", "fl2va") else None


def alignment(document: Document, context: Context) -> Faults:
    preamble, stated, seconds = document.preamble, _stated_end(document), context.seconds
    # The length that was asked for may stand in for the true one.
    if stated and (seconds is None or Geometry().frames(stated) == round(seconds * FPS)):
        seconds = stated
    line = f.alignment_line(document.mode, max(1, len(document.shots)), seconds or 5)
    if preamble.text != line:
        wanted = f"The first line must be: {line}" if line else "Nothing may come before the first section."
        same = next((n for n, pair in enumerate(zip(preamble.text, line, strict=False)) if len(set(pair)) > 1), 0)
        if line and (found := preamble.text[same : same + 1]) and not found.isprintable():
            wanted = f"There is an unseen character here, {found!r}. {wanted}"
        yield preamble.start + same, wanted
    elif line and document.whole.source.count("\n", preamble.end, document.sections[0].start) < 2:
        yield preamble.end, "Leave a blank line after the alignment line."


def shot_numbers(document: Document, context: Context) -> Faults:
    shots, start = document.shots, document.timeline.start
    if not shots or (document.mode != "ref2va" and shots[0].start != start):
        yield start, "The timeline needs [Shot 1] before its first shot's description."
    for number, shot in enumerate(shots, 1):
        if shot.number != number:
            yield shot.start, f"Expected [Shot {number}] here. Refer back to a shot without brackets."
            return


def cut_time(document: Document, context: Context) -> Faults:
    end = context.seconds or _stated_end(document) or Geometry().frames(MAX_SECONDS) / FPS
    previous = 0.0
    for index, shot in enumerate(document.shots):
        if index == 0:
            if shot.time is not None or shot.body.match(r"At \d+:\d"):
                yield shot.start, "The first shot takes no time."
        elif shot.time is None:
            yield shot.start, f"Give this shot a time, as in `[Shot {shot.number}] At 00:03.500,`."
        elif shot.time <= previous:
            yield shot.start, f"The cut at {shot.time:g} s must come after {previous:g} s."
        elif shot.time >= end:
            yield shot.start, f"The cut at {shot.time:g} s is not before the clip's end, {end:.2f} s."
        else:
            previous = shot.time


def speech_tags(document: Document, context: Context) -> Faults:
    timeline = document.timeline
    paired = {offset for block in document.speech for offset in (block.span.start, block.span.end - len("</d>"))}
    for tag in document.whole.find(r"</?d>"):
        if not timeline.start <= tag.start() < timeline.end:
            if tag[0] == "<d>":
                yield tag.start(), "Speech belongs in the shots, not in this section."
        elif tag.start() not in paired:
            yield tag.start(), f"This {tag[0]} has no partner. Speech is written <d>[English] Words.</d>"


def speech_content(document: Document, context: Context) -> Faults:
    for block in document.speech:
        if not block.language or not block.words:
            yield block.span.start, "Speech needs a language and words, as in <d>[English] Words.</d>"
        for pattern in (f.SHOT, f.SPEAKER, f.LABEL):
            for match in block.span.find(pattern):
                yield match.start(), f"Only the spoken words go inside <d>: move {match[0]} out."


def speaker_id(document: Document, context: Context) -> Faults:
    for match in document.whole.find(f.LOOSE_SPEAKER):
        if not f.SPEAKER.fullmatch(match[0]):
            yield match.start(), f"Write speakers as (S1), or (S1,S2) with no space, not {match[0]}."


def unknown_label(document: Document, context: Context) -> Faults:
    files = f.KEYFRAME_LABELS.get(document.mode, context.labels)
    subjects = {match[0] for line in document.body(f.DEFINITIONS).lines() if (match := line.match(f.LABEL))}
    first = {match[0]: match for match in reversed(document.whole.find(f.LABEL))}
    for label, match in first.items():
        if match[1] == "Subject":
            if label not in subjects:
                yield match.start(), f"{label} is not defined."
        elif files is not None and label not in files:
            yield match.start(), f"There is no {label}. The inputs are: {', '.join(files) or 'none'}."


def unknown_shot(document: Document, context: Context) -> Faults:
    shots = document.shots
    markers = {shot.start + 1 for shot in shots}
    written = dict.fromkeys(quote.written for quote in context.quotes)  # these may hold marks of their own
    quoted = "".join(f"{re.escape(text)}|" for text in written)
    for match in document.whole.find(rf"{quoted}{f.VERBATIM}|\bShot (\d{{1,4}})\b"):
        mention = match[1] and match.start() >= document.preamble.end and match.start() not in markers
        if mention and shots and not 1 <= int(match[1]) <= len(shots):
            yield match.start(), f"There is no {match[0]}: the last is Shot {len(shots)}."


def markup(document: Document, context: Context) -> Faults:
    for match in document.whole.find(f.STRAY):
        yield match.start(), f"Remove {match[0]}."
    # Asterisks may be part of what is said or shown.
    for match in document.whole.find(rf"{f.VERBATIM}|(\*\*[^*\n]+\*\*)"):
        if match[1]:
            yield match.start(), "Remove the ** marks."


def quoted_words(document: Document, context: Context) -> Faults:
    blocks = [block.words for block in document.speech]
    for quote, times in Counter(context.quotes).items():
        # A line may be split over blocks, with or without a space at the join. "No" is not found in "Nobody".
        words = rf"(?<![A-Za-z]){re.escape(quote.words)}(?![A-Za-z])"
        said = max(len(re.findall(words, join.join(blocks))) for join in (" ", "", "\n"))
        shown = document.timeline.text.count(f'"{quote.words}"')
        found = (said if quote.spoken else shown) if quote.certain else said + shown
        if found < (times if quote.spoken else 1):
            yield document.timeline.start, f"The shots must hold the request's words unchanged: {quote.written}"


RULES = (
    sections,
    empty_section,
    alignment,
    shot_numbers,
    cut_time,
    speech_tags,
    speech_content,
    speaker_id,
    unknown_label,
    unknown_shot,
    markup,
    quoted_words,
)
