"""Seeded texts made of the format's own syntax, and every reader of text that h3 has for prompts and replies."""

from contextlib import suppress
from functools import cache

from h3.expansion.brief import Brief
from h3.expansion.chat import Reply
from h3.expansion.judge import accept
from h3.expansion.reading import Unusable
from h3.expansion.template import template, users_words
from h3.prompt import Context, check, parse, render
from tests.expansion.samples import MODES, REFERENCE_SCRIPT, SCRIPT, WORDS
from tests.media.samples import prepare
from tests.prompt.examples import BY_MODE, LABELS

PIECES = (
    *"\"'“”‘’„«»「」『』＂:：.,;!?。\n\t {}|*`#-()[]<>\\@+&/_aA1٣²说",
    *(
        "\n\n",
        ". ",
        "a ",
        "a cat",
        "A b",
        "Anna",
        "Anna: ",
        "\nAnna: you ",
        "Dr.",
        " you ",
        " in ",
        " the ",
        " and ",
        "and",
    ),
    *(
        " says ",
        " says: ",
        " says:",
        'says "',
        " saying ",
        " sign ",
        " reads ",
        " that ",
        " in French",
        "music",
        " no sound",
    ),
    *("Shot 2", "Shot 2:", "[Shot 1]", "[Shot 2] ", " At 00:02.000,", "1-second mark", "off-screen voiceover"),
    *(
        "<d>",
        "</d>",
        "<d>[English] Hi.</d>",
        "[English] ",
        "(S1)",
        "(S1",
        ",S2",
        " 1",
        "(S1, S2)",
        "<cutoff>",
        "<scenetrans>",
    ),
    *("<Picture 1>", "<Picture ", "<Subject 1>", "<Subject 1> (", "<Audio 1>", "video 1", "): ", " - x", "<|", "|>"),
    *(
        "<think>",
        "</think>",
        "**",
        "```",
        '"Hi."',
        '"OPEN"',
        '\\"',
        "{1}",
        "{2}",
        "{",
        "SHOT 1:",
        "\nSHOT 2 at 1:",
        "\nSOUND:",
    ),
    *("\nMUSIC:", "\n<Subject 1>:", "\nsummary:", "\noverall_soundscape:", "\nretention_analysis:\n", "none"),
)


@cache
def inputs(mode):
    return prepare(**MODES[mode])


def read_words(text, mode):
    brief = Brief.of(text, inputs(mode))
    prompt = template(brief)
    users_words(prompt)
    read_reply(REFERENCE_SCRIPT if mode == "ref2va" else SCRIPT, mode, text)


def read_prompt(text, mode):
    for finding in check(text, Context(mode, 8.0, LABELS)):
        assert 0 <= finding.offset <= len(text)
    document = parse(text)
    render(document.mode, document.bodies, 8.0)
    users_words(text)


def read_reply(text, mode, words=WORDS):
    """A reply is refused, or gives a prompt with no errors."""
    brief = Brief.of(words, inputs(mode))
    with suppress(Unusable):
        prompt = accept(Reply(text, finished=True), brief)
        assert not [finding for finding in check(prompt, brief.context) if finding.severity == "error"]


READERS = {"words": read_words, "prompt": read_prompt, "reply": read_reply}


def good_text(reader, mode):
    script = REFERENCE_SCRIPT if mode == "ref2va" else SCRIPT
    return {"words": WORDS, "prompt": BY_MODE[mode], "reply": script}[reader]


def pieces(random, most):
    return "".join(random.choices(PIECES, k=random.randint(0, most)))


def scrambled(random, text):
    """`text` with a few stretches replaced."""
    for _ in range(random.randint(1, 4)):
        start = random.randint(0, len(text))
        text = text[:start] + pieces(random, 6) + text[start + random.choice((0, 0, 3, 40)) :]
    return text
