"""The warnings that apply in every mode. MiniMax's own prompts draw some of them."""

import re
import unicodedata
from itertools import pairwise

from h3.prompt import format as f
from h3.prompt.findings import Context, Faults
from h3.prompt.language import STABLE_LANGUAGES
from h3.prompt.parse import Document

HOSTED_CHARACTERS = 7000
_MOOD = (
    r"(?i)\b(?:mood|atmosphere|emotional|heartwarming|comforting|cozy|nostalgic|joyful|happy|sad|mournful|"
    r"melanchol(?:y|ic)|hopeful|uplifting|ominous|eerie|suspenseful|romantic|triumphant|epic|evok(?:es?|ing))\b"
)
_NOT_AMBIENCE = r"(?i)\b(?:music|melody|song|singing|sings|dialogue|speech|spoken|says|narration|voiceover)\b"
_CARRY_OVER = (
    r"continues seamlessly across the cut|continues uninterrupted into the next shot|"
    r"carries over from the previous shot|remains audible across the transition"
)


def count_sentences(text: str) -> int:
    return len(re.findall(r"[.!?](?=\s+[A-Z<])", text)) + 1 if text.strip() else 0


def blank_line(document: Document, context: Context) -> Faults:
    for before, section in pairwise(document.sections):
        if before.body.text and document.whole.source.count("\n", before.body.end, section.start) < 2:
            yield section.start, f"Leave a blank line before {section.name}."


def sound_length(document: Document, context: Context) -> Faults:
    for name, most in ((f.SOUNDSCAPE, 4), (f.MUSIC, 3)):
        body = document.body(name)
        if "\n" in body.text or count_sentences(body.text) > most:
            yield body.start, f"Keep {name} to one paragraph of at most {most} sentences."


def music_mood(document: Document, context: Context) -> Faults:
    for word in document.body(f.MUSIC).find(_MOOD)[:1]:
        yield word.start(), f"Give the music's instruments, tempo and loudness, not its mood ({word[0]!r})."


def soundscape_content(document: Document, context: Context) -> Faults:
    for word in document.body(f.SOUNDSCAPE).find(_NOT_AMBIENCE)[:1]:
        yield word.start(), f"The soundscape is for ambience and noises, not speech or music ({word[0]!r})."


def cut_phrase(document: Document, context: Context) -> Faults:
    for shot in document.shots[1:]:
        if shot.time is not None and not shot.body.match(f.CUT_PHRASE):
            yield shot.body.start, "Open a later shot with a cut, such as `the camera cuts to`."


def speaker_order(document: Document, context: Context) -> Faults:
    ids, highest = document.timeline.find(f.SPEAKER), 0
    if ids and not document.speech:
        yield ids[0].start(), f"{ids[0][0]} marks a speaker, but nothing is said."
    for match in ids:
        for number in map(int, re.findall(r"\d+", match[0])):
            if number > highest + 1:
                yield match.start(), f"Number speakers as they are first heard: S{highest + 1} is next."
                return
            highest = max(highest, number)


def speaker_missing(document: Document, context: Context) -> Faults:
    for shot in document.shots:
        for block in shot.body.find(f.SPEECH)[:1]:
            if not shot.body.part(shot.body.start, block.start()).find(rf"{f.SPEAKER.pattern}|<Audio \d+>"):
                yield block.start(), "Say who speaks, with an id such as (S1), earlier in this shot."


def voiceover(document: Document, context: Context) -> Faults:
    for match in document.timeline.find(rf"off-screen voiceover[^<]*+{f.SPEECH_ON_A_LINE}"):
        if "lips" not in document.whole.source[match.end() : match.end() + 200]:
            yield match.start(), "After a voiceover's </d>, say that the character's lips stay closed."


def speech_across_cuts(document: Document, context: Context) -> Faults:
    timeline = document.timeline
    joins, phrases = timeline.find("<scenetrans>"), timeline.find(_CARRY_OVER)
    if len(joins) % 2:
        yield joins[-1].start(), "<scenetrans> goes in both halves of a line that runs over a cut."
    elif joins and not phrases:
        yield joins[0].start(), "Say that the line `continues seamlessly across the cut`."
    elif phrases and document.speech and not joins:
        yield phrases[0].start(), "If speech runs over this cut, mark both halves with <scenetrans>."
    for shot in document.shots[:-1]:
        for mark in shot.body.find(r"<\|?cutoff\|?>"):
            yield mark.start(), f"{mark[0]} is for a line that the clip's end cuts short."


def speech_language(document: Document, context: Context) -> Faults:
    for block in document.speech:
        if block.language and block.language not in STABLE_LANGUAGES:
            yield block.span.start, f"H3 speaks {', '.join(STABLE_LANGUAGES)} well, but perhaps not {block.language}."


def keyframes(document: Document, context: Context) -> Faults:
    for label in f.KEYFRAME_LABELS.get(document.mode, ()):
        if label.strip("<>") not in document.timeline.text:
            yield document.timeline.start, f"Name {label} in the shot that shows it."
    if document.mode == "fl2va" and len(document.shots) > 1:
        yield document.shots[1].start, "A first and a last frame work best joined by one shot."


def english_prose(document: Document, context: Context) -> Faults:
    for match in document.whole.find(rf"{f.VERBATIM}|([^\x00-\x7f])"):
        if match[1] and match[1].isalpha() and "LATIN" not in unicodedata.name(match[1], ""):
            yield match.start(), "Write in English, except for speech and on-screen text."
            return


def length(document: Document, context: Context) -> Faults:
    if document.whole.end > HOSTED_CHARACTERS:
        yield HOSTED_CHARACTERS, f"MiniMax's own service stops at {HOSTED_CHARACTERS:,} characters, which is here."


RULES = (
    blank_line,
    sound_length,
    music_mood,
    soundscape_content,
    cut_phrase,
    speaker_order,
    speaker_missing,
    voiceover,
    speech_across_cuts,
    speech_language,
    keyframes,
    english_prose,
    length,
)
