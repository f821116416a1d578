"""From a model's replies to a prompt."""

import pytest

from h3.expansion import Expander
from h3.expansion.chat import Reply
from h3.expansion.instructions import lesson
from h3.prompt import parse
from tests.expansion.samples import LINE, MODES, REFERENCE_SCRIPT, SCRIPT, WORDS, errors, expand

EXPECTED = f"""\
integrated_multimodal_description: [Shot 1] Vintage film. A wide view of a misty river, where a bearded ferryman rows \
past a rusty sign reading "Kai 7". [Shot 2] At 00:02.500, the camera cuts to his hands. The ferryman (S1) says \
hoarsely, {LINE}

overall_soundscape: Water slaps the hull.

non_diegetic_music: N/A"""
SPOKEN = "<d>[English] {2}</d>"


@pytest.fixture
def answer(monkeypatch):
    """Expands with a model that gives these replies. `.asked` holds the conversations that it was sent."""

    def run(*replies, words=WORDS, mode="t2va", **settings):
        class Scripted:
            def reply(self, messages, seed, pulse):
                reply = replies[min(len(run.asked), len(replies) - 1)]
                run.asked.append(messages)
                return reply if isinstance(reply, Reply) else Reply(reply, finished=True)

        run.asked = []
        monkeypatch.setattr(Expander, "_connect", lambda self: Scripted())
        return expand(words, mode, model="m", **settings)

    return run


@pytest.mark.parametrize(
    "reply",
    [
        SCRIPT,
        f"SHOT 1: a first idea</mm:think>{SCRIPT}",
        f"<think>SOUND: bells?</think>\n\n{SCRIPT}",
        f"Here you are:\n```text\n{SCRIPT}\n```\nShall I change anything?",
        SCRIPT.replace("\n", "\r\n\r\n"),
        SCRIPT.replace("STYLE:", "**Style:**").replace("SHOT 2 at 2.5:", "- **Shot 2 (00:02.5):**"),
        SCRIPT.replace("{2}", "mind the oar its wet").replace("{1}", "KAI 7"),
        SCRIPT.replace(SPOKEN, "“Mind the oar, it’s wet!”"),
        SCRIPT.replace(SPOKEN, "{2}").replace('"{1}"', "{1}").replace("(S1)", "( S 1 )"),
        SCRIPT.replace("[English]", "[Language]"),
        Reply(f"{SCRIPT}\nAnd then and then and", finished=False),
    ],
)
def test_slips_with_one_meaning_cost_no_repair(answer, reply):
    assert vars(answer(reply)) == {"prompt": EXPECTED, "source": "model", "warnings": ()}


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("I cannot help with that.", "STYLE: line is missing"),
        (SCRIPT.replace("{2}", "Careful with the oar!"), f"unchanged: {LINE}"),
        (SCRIPT.replace("{2}", "Mind the oar, it's wet! Really."), "Add no words"),
        (SCRIPT.replace(SPOKEN, f"{SPOKEN} {SPOKEN}"), "said 2 times"),
        (SCRIPT.replace("the hull.", 'the hull as he says "{2}"'), "not in SOUND"),
        (SCRIPT.replace(' reading "{1}"', ""), 'unchanged: "Kai 7"'),
        (SCRIPT.replace("his hands", "{3}"), "locked as {3}"),
        (SCRIPT.replace("his hands", "<Picture 1>"), "There is no <Picture 1>"),
        (SCRIPT.replace("SOUND", "SHOT: Mist.\n" * 3 + "SOUND"), "at most 4"),
        (lesson(False)[1].text, "copy the rules or the example"),
        (SCRIPT.replace("ferryman", "clown").replace("rows past a rusty sign reading", "juggles by"), "leave out"),
        (Reply("<mm:think>Let me see. " + SCRIPT, finished=False), "token limit"),
    ],
)
def test_the_model_is_told_what_to_repair(answer, reply, told):
    assert vars(answer(reply, SCRIPT)) == {"prompt": EXPECTED, "source": "repaired", "warnings": ()}
    assert told in answer.asked[1][-1].text
    assert [message.role for message in answer.asked[1]][::2] == ["user"] * (len(answer.asked[1]) // 2 + 1)


def test_two_repairs_and_then_the_template(answer):
    assert answer("no", "no", SCRIPT).source == "repaired"
    expansion = answer("no", "no", "no", SCRIPT)
    assert (expansion.source, expansion.prompt, len(answer.asked)) == ("template", expand().prompt, 3)
    assert "no usable prompt in 3 tries" in expansion.warnings[0]


def test_a_line_may_repeat_when_that_was_asked_for(answer):
    assert answer(SCRIPT.replace(SPOKEN, SPOKEN * 2), words=f"{WORDS} twice").prompt.count(LINE) == 2


def test_a_line_that_looks_like_a_marker_or_a_pattern_stays_as_typed(answer):
    line = r"Type {1} or \1 & $HOME."
    expansion = answer(SCRIPT, words=WORDS.replace("Mind the oar, it's wet!", line))
    assert expansion.source == "model" and [block.words for block in parse(expansion.prompt).speech] == [line]


@pytest.mark.parametrize(("verb", "language"), [("says", "Dutch"), ("says in German:", "German")])
def test_the_model_may_correct_a_guessed_language_but_not_a_stated_one(answer, verb, language):
    words = WORDS.replace("says", verb).replace("Mind the oar, it's wet!", "Pas op!")
    assert f"<d>[{language}] Pas op!</d>" in answer(SCRIPT.replace("English", "Dutch"), words=words).prompt


@pytest.mark.parametrize("time", ["", " at 0", " at 9.5", " at 5.1"])
def test_unusable_cut_times_give_equal_shots(answer, time):
    assert parse(answer(SCRIPT.replace(" at 2.5", time)).prompt).shots[1].time == 2.6


@pytest.mark.parametrize("mode", MODES)
def test_every_mode(answer, mode):
    expansion = answer(REFERENCE_SCRIPT if mode == "ref2va" else SCRIPT, mode=mode)
    assert (expansion.source, parse(expansion.prompt).mode, errors(expansion.prompt, mode)) == ("model", mode, [])
    assert LINE in expansion.prompt
    assert ("Shot 2" in expansion.prompt.partition("5.17-second")[0][-40:]) == (mode in ("l2va", "fl2va"))


def test_code_writes_the_task_types_and_scopes(answer):
    bodies = parse(answer(REFERENCE_SCRIPT, mode="ref2va").prompt).bodies
    assert bodies["summary"].startswith(
        "[reference generation + video editing + audio reference] The target video is an edited version of <Video 1>."
    )
    assert bodies["retention_analysis"].splitlines() == [
        "<Subject 1> (appears in [Shot 2]): fully_preserved - his face and coat are kept.",
        "<Video 1> (video editing source): partially_preserved - the ferryman is added.",
        "<Audio 2>: reference - its timbre is followed.",
    ]
    assert "<Audio 1> is its sound track.\n<Audio 2> is sound file 1." in answer.asked[0][-1].text


def test_a_file_that_the_model_ignores_is_a_repair(answer):
    assert answer(REFERENCE_SCRIPT.replace(" in <Picture 1>", ""), REFERENCE_SCRIPT, mode="ref2va").source == "repaired"
    assert "<Picture 1> is not used" in answer.asked[1][-1].text


def test_what_the_model_is_shown(answer):
    answer(SCRIPT, mode="fl2va")
    shown = [(picture.caption, picture.image.getpixel((0, 0))) for picture in answer.asked[0][-1].pictures]
    assert shown == [("<Picture 1>:", (255, 0, 0)), ("<Picture 2>:", (0, 0, 255))]
    answer(REFERENCE_SCRIPT, mode="ref2va")
    captions = [picture.caption for picture in answer.asked[0][-1].pictures]
    assert captions == ["<Picture 1>:", *(f"<Video 1> at {time} s:" for time in (0.0, 0.8, 1.5, 2.3))]
    assert not answer(SCRIPT, mode="fl2va", vision=False).warnings and not answer.asked[0][-1].pictures
