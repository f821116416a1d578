"""A story as windows, worked out without a model."""

from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.core.geometry import Geometry
from h3.core.timeline import sound_at
from h3.editing.film_plan import plan_extension, plan_story, windows_after
from tests.editing.takes import facts

GEOMETRY = Geometry()
SHOTS = st.lists(
    st.fixed_dictionaries(
        {"prompt": st.just("A fox."), "seconds": st.floats(0.01, 40), "join": st.sampled_from(["cut", "continue"])}
    ),
    min_size=1,
    max_size=12,
)


def plan(shots, **fields):
    return plan_story(h3.Story(shots=shots, **fields), 1, GEOMETRY)


def test_sound_is_counted_from_the_start_of_the_film():
    windows = windows_after(0, 22, GEOMETRY, window=141)
    assert windows == [range(141), range(119, 260), range(238, 379)]
    assert [(sound_at(w.start), sound_at(w.stop)) for w in windows] == [(0, 235), (198, 433), (397, 632)]


@given(SHOTS, st.sampled_from([None, "song.wav"]))
def test_windows_fit_the_model_and_leave_no_gap(shots, sound):
    found, end = plan(shots, sound=sound), 5
    for window in found.windows:
        start = window.scene_start + window.frames.start
        assert start % 17 == 0 and start + (window.overlap or 5) == end
        assert GEOMETRY.frames(window.request.seconds) == len(window.frames) and window.overlap < len(window.frames)
        assert len(window.frames) <= (277 if window.overlap else 362)
        end = start + len(window.frames)
    assert end == found.frames and len(found.starts) == len(shots)
    assert abs(GEOMETRY.audio_latents(end) / 40 - end / 24) < 1 / 24


@given(SHOTS)
def test_with_a_track_no_shot_strays_from_its_time(shots):
    shots = [shot | {"seconds": max(shot["seconds"], 1.5)} for shot in shots]
    found, asked = plan(shots, sound="song.wav"), [0, *accumulate(shot["seconds"] for shot in shots)]
    assert all(abs(start - 24 * time) <= 9 for start, time in zip(found.starts, asked, strict=False))
    assert -0.5 <= found.frames - 24 * asked[-1] < 17.5


def test_a_guide_goes_to_the_window_that_makes_its_frame():
    shots = [{"prompt": "Dawn.", "seconds": 20, "guides": ["a.png@1", "b.png@15", "c.png@end"]}, "Noon."]
    windows = plan(shots).windows
    placed = [[window.frames.start + round(24 * guide.at) for guide in window.request.guides] for window in windows]
    assert placed == [[24], [360, windows[2].scene_start - 1], []]


def test_adding_a_shot_leaves_the_other_seeds_alone():
    before, after = ([w.request.seed for w in plan(s).windows] for s in (["A", "B", "B"], ["A", "C", " B\n", "B"]))
    assert before == [after[0], *after[2:]] and len(set(after)) == 4


@pytest.mark.parametrize(("join", "warned"), [("cut", False), ("continue", True)])
def test_three_windows_without_a_cut_draw_a_warning(join, warned):
    assert ("contrast and colour climb" in " ".join(plan([{"prompt": "A", "join": join}] * 3).warnings)) == warned


def test_earlier_extensions_count_towards_that_warning():
    takes = facts(), facts(edits=[{"kind": "extend", "at": 3, "windows": 1}])
    assert [len(plan_extension(h3.Extend(source="a.mp4"), take, 1, GEOMETRY).warnings) for take in takes] == [0, 1]
