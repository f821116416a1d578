import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3.core.geometry import FPS, Geometry
from h3.prompt import Context, Quote, advice, check, reference_rules, structure
from tests.prompt.examples import BY_MODE, FL2VA, I2VA, L2VA, LABELS, REF2VA, SECONDS, T2VA

CONTEXT = Context(seconds=SECONDS, labels=LABELS)
LINE = "<d>[English] Wait for me.</d>"

# The rule, a faultless prompt, what to replace in it and with what, and the text that the finding points at.
ERRORS = [
    ("sections", T2VA, "overall_soundscape:", "Overall Soundscape:", "Overall S"),
    ("sections", T2VA, "non_diegetic_music: A", "overall_soundscape: B", "overall_soundscape: B"),
    ("sections", T2VA, "non_diegetic", "summary: A tram.\n\nnon_diegetic", "summary"),
    ("empty-section", I2VA, " N/A", "", "non_diegetic"),
    ("alignment", T2VA, "integrated", "Here it is.\n\nintegrated", "Here"),
    ("alignment", L2VA, "(from [Shot 2])", "(from [Shot 1])", "1])"),
    ("alignment", FL2VA, "8.00", "6.00", "6.00"),
    ("alignment", FL2VA, "—", "-", "- Picture"),
    ("alignment", I2VA, "referenced.\n\n", "referenced.\n", "\nintegrated"),
    ("shot-numbers", T2VA, "[Shot 2]", "[Shot 3]", "[Shot 3]"),
    ("shot-numbers", T2VA, "[Shot 1] Live-action,", "Live-action. [Shot 1]", "Live"),
    ("cut-time", T2VA, "[Shot 1]", "[Shot 1] At 00:00.000,", "[Shot 1]"),
    ("cut-time", T2VA, "00:04.250", "4.25 s", "[Shot 2]"),
    ("cut-time", T2VA, "00:04.250", "00:00.000", "[Shot 2]"),
    ("cut-time", T2VA, "00:04.250", "00:08.000", "[Shot 2]"),
    ("speech-tags", T2VA, "me.</d>", "me.", "<d>[English]"),
    ("speech-tags", T2VA, "chugs.", "chugs. <d>[English] Oh.</d>", "<d>[English] Oh"),
    ("speech-content", T2VA, "[English] ", "", "<d>Wait"),
    ("speech-content", T2VA, "Wait for", "(S2) Wait for", "(S2) Wait"),
    ("speaker-id", T2VA, "(S2)", "(S1, S2)", "(S1, S2)"),
    ("unknown-label", T2VA, "A driver", "<Subject 1>", "<Subject 1>"),
    ("unknown-label", I2VA, "the grass", "<Picture 2>", "<Picture 2>"),
    ("unknown-label", REF2VA, "<Picture 1>", "<Picture 2>", "<Picture 2>"),
    ("unknown-shot", T2VA, "a boy", "the boy from Shot 3", "Shot 3"),
    ("markup", T2VA, "A driver", "A **driver**", "**"),
    ("markup", T2VA, "beat.", "beat.<|im_end|>", "<|"),
    ("definition", REF2VA, "<Video 1> is", "It talks.\n<Video 1> is", "It talks"),
    ("definition", REF2VA, "<Audio 1> is", "<Video 1> is long.\n<Audio 1> is", "<Video 1> is long"),
    ("task-types", REF2VA, "reference generation", "video editing", "[video"),
    ("retention-entry", REF2VA, "partially_copy", "fully_preserved", "fully_preserved - kept"),
    ("retention-entry", REF2VA, "- a bird", "— a bird", "<Video 1> (edit"),
    ("retention-labels", REF2VA, "<Video 1> (edit source)", "<Picture 1> (guide)", "<Video 1> is"),
]
WARNINGS = [
    ("blank-line", T2VA, "\n\noverall", "\noverall", "overall"),
    ("sound-length", T2VA, "beat.", "beat. It slows. It stops. It starts.", "A brushed"),
    ("music-mood", T2VA, "quick", "joyful", "joyful"),
    ("soundscape-content", T2VA, "A compressor", "A song", "song"),
    ("cut-phrase", T2VA, "the camera cuts to", "we see", "we see"),
    ("speaker-order", T2VA, "(S2)", "(S3)", "(S3)"),
    ("speaker-missing", T2VA, " (S2)", "", LINE),
    ("voiceover", T2VA, "pants:", "says in an off-screen voiceover:", "off-screen"),
    ("speech-across-cuts", T2VA, "einsteigen!", "einsteigen<scenetrans>", "<scenetrans>"),
    ("speech-across-cuts", T2VA, "einsteigen!", "einst<|cutoff|>", "<|cutoff"),
    ("speech-language", T2VA, "[German]", "[Welsh]", "<d>[Welsh]"),
    ("keyframes", I2VA, "in <Picture 1> lifts", "lifts", "[Shot 1] Water"),
    ("english-prose", T2VA, "A driver", "司机", "司机"),
    ("length", T2VA, "A driver", "very " * 1500, ""),
    ("style", REF2VA, "The look is a home video.\n", "", "[Shot 1] On"),
    ("description-length", REF2VA, "video editing + ", "", "The look"),
    ("edit-opening", REF2VA, "is an edited version of", "changes", "[video"),
    ("speaker-place", REF2VA, "its feathers", "(S1) feathers", "(S1) feathers"),
    ("voice-reference", REF2VA, "the sound track of <Video 1>", "the voice of <Subject 1>", "<Audio 1> is"),
    ("appearances", REF2VA, "<Subject 1> (S1)", "a bird (S1)", "appears in"),
    ("unused-label", REF2VA, " in <Picture 1>", "", "<Subject 1> is"),
    ("audio-tasks", REF2VA, "audio reuse", "audio reference", "[video"),
    ("speech-ending", REF2VA, "Tea time.", "Tea time", "<d>"),
]


def rules(text, context=CONTEXT):
    return [finding.rule for finding in check(text, context)]


@pytest.mark.parametrize("mode", BY_MODE)
def test_faultless_prompts_draw_nothing(mode):
    assert rules(BY_MODE[mode]) == rules(BY_MODE[mode], None) == []


@pytest.mark.parametrize("case", ERRORS + WARNINGS, ids=lambda case: case[0])
def test_one_fault_gives_its_rule_at_its_place(case):
    rule, good, old, new, place = case
    assert good.count(old) == 1
    text = good.replace(old, new)
    first = check(text, CONTEXT)[0]
    assert (first.severity, first.rule) == ("error" if case in ERRORS else "warning", rule)
    assert "\n".join(text.split("\n")[first.line - 1 :])[first.column - 1 :].startswith(place)


def test_every_rule_has_a_case():
    every = (*structure.RULES, *advice.RULES, *reference_rules.ERRORS, *reference_rules.WARNINGS)
    tested = {case[0] for case in ERRORS + WARNINGS} | {"quoted-words"}
    assert {rule.__name__.replace("_", "-") for rule in every} == tested


def test_the_length_asked_for_may_stand_for_the_true_one():
    ten = Context(seconds=243 / FPS)
    assert rules(L2VA.replace("8.00", "10.00"), ten) == rules(L2VA.replace("8.00", "10.13"), ten) == []


def test_a_no_break_space_in_the_alignment_line_is_named():
    assert "'\\xa0'" in check(I2VA.replace("0.00 ", "0.00\xa0"))[0].message


def test_a_prompt_for_another_mode_is_an_error():
    assert rules(T2VA, Context(mode="i2va"))[0] == "alignment"
    assert rules(T2VA, Context(mode="ref2va"))[0] == "sections"


def test_quoted_words_must_be_there_unchanged():
    kept = (Quote("Wait for me."), Quote("Alles einsteigen! Wait for me."), Quote("HALLE 2", spoken=False))
    assert rules(T2VA, Context(quotes=kept)) == []
    for lost in ([Quote("wait for me.")], [Quote("Wai")], [Quote("HALLE 2")], [Quote("Wait for me.")] * 2):
        assert rules(T2VA, Context(quotes=tuple(lost))) == ["quoted-words"]


@pytest.mark.parametrize(
    ("name", "labels", "warnings"),
    [
        ("t2va", (), {"blank-line", "music-mood"}),
        ("fl2va", ("<Picture 1>",), {"music-mood", "keyframes"}),
        ("ref2va", ("<Audio 1>", "<Video 1>", "<Audio 2>"), {"soundscape-content", "voice-reference"}),
    ],
)
def test_minimaxs_own_prompts_pass(reference_data, name, labels, warnings):
    request = json.loads((reference_data / "requests" / f"{name}.json").read_bytes())
    seconds = Geometry().frames(request["target"]["duration_seconds"]) / FPS
    findings = check(request["prompt"], Context(seconds=seconds, labels=labels))
    assert {(finding.severity, finding.rule) for finding in findings} == {("warning", rule) for rule in warnings}


@given(st.randoms(use_true_random=True))
def test_any_shuffle_of_prompts_is_checked_without_failing(random):
    for _ in range(10):
        text, other = random.choices(list(BY_MODE.values()), k=2)
        cut, start = sorted(random.choices(range(len(text)), k=2)), random.randrange(len(other))
        text = text[: cut[0]] + other[start : start + random.randrange(200)] + text[cut[1] :]
        for finding in check(text, CONTEXT):
            assert 0 <= finding.offset <= len(text) and "\n" not in finding.message
