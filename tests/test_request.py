import pytest
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.core.geometry import Geometry
from h3.core.schedule import Schedule
from h3.record import request_json


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": " \n"}, "say what"),
        ({"prompt": "x" * 20_001}, "limit of 20,000"),
        ({"prompt": "a <|image_pad|>"}, "reserved"),
        ({"second": 5}, "Did you mean 'seconds'"),
        ({"seconds": 15.2}, "at most 15"),
        ({"seconds": float("nan")}, "finite"),
        ({"steps": 0}, "steps"),
        ({"seed": -1}, "seed"),
        ({"aspect": "5:1"}, "range"),
        ({"aspect": "16:0"}, "ratio"),
        ({"width": 640}, "both"),
        ({"first_frame": "https://example.com/a.png"}, "URL"),
        ({"guides": "a.png"}, "FILE@SECONDS"),
        ({"guides": "a.png@soon"}, "a time in seconds"),
        ({"guides": [{"source": "a.png", "time": 1}]}, "Unknown field 'time'"),
        ({"guides": ["a.png@1"] * 33}, "at most 32"),
        ({"sound": 5}, "a file's path"),
        ({"references": ["a.png"] * 13}, "at most 12"),
    ],
)
def test_a_bad_request_names_its_cause(fields, cause):
    with pytest.raises(h3.InputError, match=cause):
        h3.Request(**{"prompt": "x", **fields})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "start", "x"]), inner),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(list(h3.Request.model_fields)), JSON, max_size=2))
def test_any_json_is_refused_in_one_line_or_can_be_stored(fields):
    try:
        stored = request_json(h3.Request(**{"prompt": "x", **fields}))
    except h3.InputError as error:
        assert "\n" not in str(error)
    else:
        assert request_json(h3.Request(**stored)) == stored


@pytest.mark.parametrize(("seconds", "frames"), [(4, 107), (5, 124), (15, 362), (362 / 24, 362)])
def test_a_length_is_checked_first_and_rounded_afterwards(seconds, frames):
    assert Geometry().frames(h3.Request(prompt="x", seconds=seconds).seconds) == frames


@given(st.floats(1, 15))
def test_a_clip_is_the_shortest_that_is_long_enough(seconds):
    frames = Geometry().frames(seconds)
    assert frames % 17 == 5
    assert 0 <= frames - round(24 * seconds) < 17


@given(st.floats(0.25, 4))
def test_a_canvas_keeps_its_shape_on_the_grid_of_32(aspect):
    canvas = Geometry().canvas(aspect)
    assert canvas.width % 32 == canvas.height % 32 == 0
    assert canvas.width / canvas.height == pytest.approx(aspect, rel=0.05)


def test_steps_are_forwards_and_each_stream_has_its_own_grid():
    schedule = Schedule.shifted(4, 12, 3)
    assert schedule.video == pytest.approx([1, 0.973, 0.923, 0.8, 0], abs=1e-3)
    assert schedule.audio == pytest.approx([1, 0.9, 0.75, 0.5, 0])
    assert Schedule.shifted(1, 12, 3).video == (1, 0)
