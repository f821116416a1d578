"""Making a stored request again, with changes."""

import pytest

from h3 import Request
from h3.record import Record, request_json


def record(expanded=None, **fields):
    return Record("demo", request_json(Request(prompt="A fox", **fields)), {}, 192, 96, 124, expanded_prompt=expanded)


@pytest.mark.parametrize("changes", [{}, {"seed": 4}, {"seconds": 5}, {"aspect": "1:1"}, {"expand": True}])
def test_an_expanded_prompt_is_reused(changes):
    request = record("A long fox", expand=True).to_request(**changes)
    assert (request.prompt, request.expand) == ("A long fox", False)


@pytest.mark.parametrize("changes", [{"seconds": 8}, {"last_frame": "a.png"}, {"references": ["a.png"]}])
def test_other_times_or_media_expand_the_users_words_anew(changes):
    request = record("A long fox", expand=True).to_request(**changes)
    assert (request.prompt, request.expand) == ("A fox", True)


@pytest.mark.parametrize(
    ("stored", "changes", "result"),
    [
        ({"aspect": "2:1", "short_edge": 96}, {"width": 64, "height": 32}, {}),
        ({"width": 192, "height": 96}, {"aspect": "1:1"}, {"short_edge": 96}),
        ({"width": 192, "height": 96}, {"short_edge": 64}, {"aspect": "192:96"}),
        ({"first_frame": "/a.png"}, {"references": ["/b.png"]}, {}),
        ({"references": ["/b.png"]}, {"last_frame": "/a.png"}, {}),
        ({"first_frame": "/a.png"}, {"last_frame": "/b.png"}, {"first_frame": "/a.png"}),
    ],
)
def test_a_change_displaces_what_it_cannot_go_with(stored, changes, result):
    assert dict(record(**stored).to_request(**changes)) == dict(Request(prompt="A fox", **changes, **result))
