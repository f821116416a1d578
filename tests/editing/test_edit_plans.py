"""What an edit will do, worked out without a model."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import h3
from h3.core.geometry import Geometry
from h3.core.timeline import latent_at, sound_at
from h3.editing.edit_plan import plan_edit
from h3.editing.film_plan import plan_extension
from h3.editing.take_facts import TakeFacts
from h3.editing.upscale_plan import plan_upscale
from h3.media import open_footage
from h3.record import as_json, request_json
from tests.editing.takes import REQUEST, changed, facts, write_foreign
from tests.media.samples import write
from tests.support.samples import picture

GEOMETRY = Geometry()


def plan(take=None, **fields):
    return plan_edit(h3.Edit(source="a.mp4", **fields), take or facts(), GEOMETRY)


def test_the_planners_and_orders_need_no_torch():
    modules = "take_facts, edit_plan, film_plan, upscale_plan"
    code = f"import sys, h3.changes, h3.story; from h3.editing import {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_chunk_starts_with_a_latent_of_one_frame():
    assert [latent_at(frame, GEOMETRY) for frame in range(16, 23)] == [4, 5, 6, 6, 6, 6, 7]


@pytest.mark.parametrize("typed", ["2-3.5", " 2 – 3,5 s", "2s to 3.5s", "0:02..0:03.5", ["2", np.float32(3.5)]])
def test_a_span_as_people_type_it(typed):
    assert h3.Edit(source="a.mp4", during=typed).during == (2, 3.5)


@pytest.mark.parametrize(
    "typed", ["-2", "end-3", "3-2", "2", "1-2-3", (1, True), (0, 10**400), (1, float("nan")), (1, [])]
)
def test_a_span_that_could_be_misread_is_refused(typed):
    with pytest.raises(h3.InputError, match="during: "):
        h3.Edit(source="a.mp4", during=typed)


@given(st.integers(1, 200), st.floats(0, 0.999), st.floats(1e-9, 13), st.none() | st.floats(0, 20))
def test_the_window_holds_the_span_and_fits_the_model(chunks, place, length, context):
    take = facts(17 * chunks + 5)
    start = place * take.seconds
    end = min(start + length, take.seconds)
    found = plan(take, during=(start, end), context=context)
    window, (first, last) = found.window, found.facts(take)["picture"]
    assert window.start % 17 == 0 and len(window) % 17 == 5 and 22 <= len(window) <= 362
    assert window.start <= found.frames.start < found.frames.stop <= window.stop <= take.frames
    assert start - 4 / 24 - 1e-5 <= first <= start + 1e-5 and end - 1e-5 <= last <= end + 4 / 24 + 1e-5
    assert sound_at(window.start) <= found.sound.start and found.sound.stop <= sound_at(window.stop)


def region(frames=None):
    mask = np.zeros((32, 64), np.uint8)
    mask[:16, 48:] = 255
    return mask if frames is None else np.stack([mask * (number in frames) for number in range(124)])


@pytest.mark.parametrize("form", ["bool", "float", "red", "jpeg", "on a clear layer"])
def test_a_mask_in_any_form_marks_the_same_cells(form):
    white, clear = region(), Image.new("RGBA", (64, 32), "white")
    clear.putalpha(Image.fromarray(white))
    Image.fromarray(white).save("mask.jpg")
    masks = {"bool": white > 0, "float": white / 255, "jpeg": "mask.jpg", "on a clear layer": clear}
    cells = plan(mask=masks.get(form, Image.fromarray(np.dstack([white, 0 * white, 0 * white])))).cells
    assert (cells == [[0, 0, 0, 1], [0, 0, 0, 0]]).all()


def test_a_mask_video_marks_the_latents_of_its_frames(tmp_path):
    write(tmp_path / "mask.mp4", list(region([17, 40])[..., None].repeat(3, 3)))
    found = plan(mask="mask.mp4")
    assert changed(found.cells, 0 * found.cells).tolist() == [5, 12] and found.frames == range(17, 43)


def test_a_mask_of_a_videos_own_odd_size_fits_it(tmp_path):
    take = TakeFacts.of_footage(open_footage(write_foreign(tmp_path / "a.mov", 3)), GEOMETRY)
    assert plan(take, prompt="A kite.", mask=np.ones((41, 75))).cells.all()


def test_keyframes_and_an_expanded_prompt_hold_only_over_the_same_frames():
    picture(8, 8).save("a.png")
    take = facts(first_frame="a.png", guides="a.png@1", expand=True, expanded="A fox, at length.")
    whole, part = plan(take, during="2-3", guides="a.png@2.5").request, plan(take, during="2-3", context=0).request
    assert (whole.first_frame.name, [guide.at for guide in whole.guides]) == ("a.png", [1, 2.5])
    assert (whole.prompt, whole.expand) == ("A fox, at length.", False)
    assert (part.first_frame, part.guides, part.prompt, part.expand) == (None, (), "A fox.", True)
    larger, _ = plan_upscale(h3.Upscale(source="a.mp4", short_edge=64), take, GEOMETRY)
    assert (larger.first_frame.name, larger.seed, larger.width, larger.height) == ("a.png", 1, 128, 64)


def test_an_omitted_prompt_is_the_one_that_made_that_moment():
    def after(kind, prompt, **entry):
        return {"kind": kind, "source_request": request_json(REQUEST.replace(prompt=prompt)), **entry}

    story = {"kind": "story", "starts": [0, 4], "story": as_json(h3.Story(shots=["Dawn.", "Noon."]))}
    edits = [story, after("extend", "Noon.", at=8, windows=1), after("edit", "Dusk.", picture=[1, 2])]
    take = facts(17 * 16 + 5, edits, prompt="A bird.")
    prompts = [plan(take, during=(start, start + 0.5)).request.prompt for start in (0, 1.2, 3, 5, 9)]
    assert prompts == ["Dawn.", "A bird.", "Dawn.", "Noon.", "Dusk."]
    assert plan_extension(h3.Extend(source="a.mp4"), take, 1, GEOMETRY).windows[0].request.prompt == "Dusk."
