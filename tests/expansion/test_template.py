import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3 import InputError
from h3.bench.expansion_requests import cases
from h3.bench.expansion_validity import tally
from h3.config.expansion_settings import ExpansionSettings
from h3.expansion.brief import Brief
from h3.expansion.template import template
from h3.prompt import check, is_structured, parse
from tests.expansion.samples import LINE, MODES, WORDS, errors, expand
from tests.media.samples import prepare
from tests.prompt.examples import T2VA

PIECES = (
    *"\"'“”«»:.,!?\n{}|*`()[]<>",
    *("a cat", " says ", " sign reads ", "Anna: ", " you ", "说", "music", "Shot 2", "Shot 2:", "[Shot 1]", "[Shot 3]"),
    *(" At 00:02.000,", "<d>", "</d>", "[English] ", "(S1)", "(S1, S2)", "<Picture 1>", "<Picture 7>", "<Subject 1>"),
    *("video 1", "<cutoff>", "<|im_end|>", "<think>", "**", "```", "summary:", '"Hi."', '"OPEN"', " "),
)


@pytest.mark.parametrize("mode", MODES)
def test_with_no_model_the_template_holds_the_words_and_says_so(mode):
    expansion = expand(mode=mode)
    assert (expansion.source, parse(expansion.prompt).mode, errors(expansion.prompt, mode)) == ("template", mode, [])
    assert f'A ferryman rows past a sign reading "Kai 7" and (S1) says {LINE}' in expansion.prompt
    assert [warning[:24] for warning in expansion.warnings] == ["No language model is set"]


@pytest.mark.parametrize("mode", MODES)
@given(random=st.randoms(use_true_random=True))
def test_any_words_give_a_valid_prompt(mode, random):
    inputs = prepare(**MODES[mode])
    for _ in range(5):
        words = "".join(random.choices(PIECES, k=random.randint(1, 14))).strip()
        if words and not is_structured(words):
            brief = Brief.of(words, inputs)
            assert [found for found in check(template(brief), brief.context) if found.severity == "error"] == [], words


@pytest.mark.parametrize(
    "words",
    ["At 00:02 a door opens", "Shot 2 is the best", 'A slate reads “Take "Shot 2" again”', "<d>[Shot 1] Hi</d>"],
)
def test_words_that_look_like_the_formats_own(words):
    brief = Brief.of(words, prepare())
    assert [found for found in check(template(brief), brief.context) if found.severity == "error"] == []


def test_the_users_shots_times_and_music_are_kept():
    document = parse(expand("[Shot 1] A match. [Shot 2] At 00:01.500, cut to a cake. Piano music, no drums.").prompt)
    assert [shot.time for shot in document.shots] == [None, 1.5]
    assert "Piano music" in document.bodies["non_diegetic_music"]
    assert parse(expand("A match, no music").prompt).bodies["non_diegetic_music"] == "N/A"


def test_a_users_audio_1_is_their_first_sound_file_and_not_the_videos_track():
    assert "<Picture 1> hums like <Audio 2>" in expand("image 1 hums like audio 1", "ref2va").prompt


def test_guesses_about_quotations_are_said():
    assert '"Low battery" was taken as text on screen' in expand('A robot beeps "Low battery"').warnings[1]
    assert 'taken to be "Stay."' in expand("He says: Stay. The dog sits.").warnings[1]
    assert len(expand("He says: Stay.").warnings) == 1


def test_a_structured_prompt_passes_through_with_no_model_call(server):
    assert vars(expand(T2VA, model="m", url=server.url)) == {"prompt": T2VA, "source": "passthrough", "warnings": ()}
    mismatched = expand(T2VA, "i2va", model="m", url=server.url)
    assert mismatched.prompt == T2VA and "The first line must be" in mismatched.warnings[0]
    assert not server.bodies


def test_words_that_would_outgrow_the_limit_are_refused():
    with pytest.raises(InputError, match="too long to expand"):
        expand(WORDS + " mist" * 3980)


def test_the_benchmarks_requests_and_that_it_can_count_a_loss():
    figures = tally(ExpansionSettings(), cases())
    assert [figures[name] for name in ("requests", "valid", "words_intact", "template")] == [20] * 4
    case = cases()[0]
    assert tally(ExpansionSettings(), [type(case)(case.request, ("Hello.",), ())])["words_intact"] == 0


@pytest.mark.parametrize(
    ("words", "line"), [(r"He says \"Go home.\"", "Go home."), (r'He says "Say \"hi\" to her."', "Say “hi” to her.")]
)
def test_escaped_quotation_marks_are_quotation_marks(words, line):
    assert [quote.words for quote in Brief.of(words, prepare()).quotes] == [line]
