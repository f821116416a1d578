"""Whatever the text, the readers give a result or one of h3's own errors, and soon."""

import time
from random import Random

import pytest

from h3.request import MAX_PROMPT_CHARACTERS
from tests.expansion.fuzzing import READERS, good_text, scrambled
from tests.expansion.samples import MODES, SCRIPT
from tests.prompt.examples import FL2VA, REF2VA, T2VA

LONG = MAX_PROMPT_CHARACTERS - 1000  # leaves room for the text around a repeated piece
STUCK = 3  # seconds of processor time. It is no measure of speed: it tells a reader that backtracks from one that ends


def many(piece, length=LONG):
    return piece * (length // len(piece))


def numbered(pattern, length=LONG):
    return "".join(pattern.format(number) for number in range(length // len(pattern.format(9999))))


def within(text, place, extra):
    assert place in text
    return text.replace(place, place + extra, 1)


RUNAWAYS = {
    "spaces in open speech": ("words", "<d>" + many(" ") + "a"),
    "nested brackets": ("words", many("[", LONG // 2) + "Shot 1" + many("]", LONG // 2)),
    "nested brackets in speech": ("words", '"' + many("(", LONG // 2) + "S1" + many(")", LONG // 2) + '"'),
    "unmarked lines": ("words", many("says:a。 ")),
    "unmarked exclamations": ("words", "says: " + many("a! ")),
    "headings": ("words", many("look ")),
    "unclosed lines": ("words", many(" says: “")),
    "one line again and again": ("words", many('says "Hi." ', LONG // 2)),
    "signs": ("words", numbered('sign "A{}" ')),
    "lines": ("words", numbered('says "A{}." ', LONG // 2)),
    "open speech": ("prompt", within(T2VA, "me.</d>", many("<d>"))),
    "voiceovers": ("prompt", within(T2VA, "me.</d>", many("off-screen voiceover<d>"))),
    "shots": ("prompt", within(T2VA, "Live-action", many("[Shot 1]"))),
    "a far end": ("prompt", FL2VA.replace("8.00-second", "999-second")),
    "a long number": ("prompt", within(REF2VA, "<Subject 1> (S1", many("1"))),
    "entries": ("prompt", within(REF2VA, "retention_analysis:\n", many("<Subject 1> (appears in): a - b\n"))),
    "blank lines": ("reply", within(SCRIPT, "Vintage", many("\n"))),
    "rules": ("reply", within(SCRIPT, "Vintage", many("-\n"))),
    "a fence": ("reply", within(SCRIPT, "Vintage", many("\n```" + " " * 9000 + "a"))),
    "markers": ("reply", within(SCRIPT, "misty", many("{1}"))),
    "quotations": ("reply", within(SCRIPT, "misty", many(' "a"'))),
    "a reply with no end": ("reply", within(SCRIPT, "misty", many(' says "a" <d>', 50 * LONG))),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_piece_repeated_up_to_the_limit(name):
    reader, text = RUNAWAYS[name]
    start = time.process_time()
    READERS[reader](text, "ref2va" if "subject_def" in text else "fl2va" if "Picture 2" in text else "t2va")
    assert time.process_time() - start < STUCK


def test_a_long_line_marked_many_times():
    start = time.process_time()
    READERS["reply"](within(SCRIPT, "misty", many("{1}")), "t2va", f'He says "{many("la ")}"')
    READERS["reply"](within(SCRIPT, "misty", numbered(' "B{}"')), "t2va", numbered('sign "A{}" '))
    assert time.process_time() - start < STUCK


@pytest.mark.parametrize("reader", READERS)
def test_scrambled_text(reader):
    random = Random(0)
    for mode in list(MODES) * 25:
        READERS[reader](scrambled(random, good_text(reader, mode)), mode)
