import pytest

from h3.prompt import is_structured, parse, render
from h3.prompt.format import alignment_line, shot_opening
from tests.prompt.examples import BY_MODE, SECONDS, T2VA


@pytest.mark.parametrize(("mode", "text"), BY_MODE.items(), ids=BY_MODE)
def test_parsing_finds_the_mode_and_rendering_gives_the_text_back(mode, text):
    document = parse(text)
    assert document.mode == mode
    assert render(mode, document.bodies, SECONDS) == text


def test_shots_and_speech():
    document = parse(T2VA)
    assert [(shot.number, shot.time) for shot in document.shots] == [(1, None), (2, 4.25)]
    assert [(block.language, block.words) for block in document.speech] == [
        ("German", "Alles einsteigen!"),
        ("English", "Wait for me."),
    ]


def test_a_body_may_start_on_the_next_line_and_sections_may_touch():
    assert parse(T2VA.replace("\n\n", "\n").replace("soundscape: ", "soundscape:\n")).bodies == parse(T2VA).bodies


def test_times_round_half_up_and_carry():
    assert "the 10.13-second mark" in alignment_line("l2va", 1, 243 / 24)
    assert shot_opening(2, 9.9996) == "[Shot 2] At 00:10.000,"


def test_what_counts_as_structured():
    assert all(map(is_structured, [*BY_MODE.values(), "**Overall_Soundscape**: rain"]))
    assert not any(map(is_structured, ["summary: a cat naps", "[Shot 1] a cat. A detailed description: fur"]))
