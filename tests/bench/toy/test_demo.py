"""The shipped weights. `h3 bench demo` asks the same of all 50 held-out plots, with the default steps."""

from random import Random

import numpy as np
import pytest
import torch
from diffusers import ModularPipeline
from hypothesis import given, settings
from hypothesis import strategies as st

import h3
from h3.bench.demo import marks
from h3.bench.held_out import HeldOutCase
from h3.bench.toy.measure import measure
from h3.bench.toy.scene import plots
from h3.bench.toy.words import describe
from h3.bench.workloads import TEXT_ROWS
from h3.checkpoint.model_configs import find_model
from h3.compare.distance import psnr
from h3.media import read_clip
from h3.planning.demo_hint import vocabulary_hint
from scripts.train_demo.examples import draw_example, draw_scene

DEMO = find_model("demo")
ALL_RIGHT = {"colour": True, "direction": True, "pitch": True}


@pytest.fixture(scope="module")
def pipeline(device):
    return h3.Pipeline.from_pretrained("demo", device=device)


@pytest.fixture
def film(pipeline, tmp_path):
    def film(request):
        pipeline.generate(request.replace(steps=4), output=tmp_path / "clip.mp4")
        return tmp_path / "clip.mp4"

    return film


@pytest.mark.parametrize(("number", "expand"), [(6, False), (7, True)])
def test_words_and_the_template_set_shape_colour_direction_and_pitch(film, number, expand):
    case = HeldOutCase(number)
    seen = measure(film(case.text.replace(expand=expand)))
    assert marks(seen, case.scene.plot) == ALL_RIGHT
    assert seen.shape == case.scene.plot.shape != "circle"
    assert seen.pan_error < 0.05


def test_the_first_frame_is_the_keyframe(film):
    case = HeldOutCase(3)
    path = film(case.from_keyframe)
    assert psnr(read_clip(path)[0][:1], np.asarray(case.keyframe)[None]) >= 25
    assert marks(measure(path), case.scene.plot) == ALL_RIGHT


def test_a_references_colour_carries_over(film):
    case = HeldOutCase(5)
    assert case.scene.plot.colour not in case.from_reference.prompt
    assert marks(measure(film(case.from_reference)), case.scene.plot) == ALL_RIGHT


def test_it_is_small_and_diffusers_loads_it():
    assert sum(path.stat().st_size for path in DEMO.folder.rglob("*") if path.is_file()) <= 12e6
    theirs = ModularPipeline.from_pretrained(str(DEMO.folder))
    theirs.load_components(dtype=torch.float32)
    assert all(component is not None for component in theirs.components.values())


def test_the_benchmarks_prompt_is_a_row_for_each_letter(pipeline):
    assert len(pipeline.models.tokeniser.encode("a" * TEXT_ROWS)) == TEXT_ROWS


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.booleans())
def test_the_worlds_own_words_get_no_hint(seed, cite):
    rng = Random(seed)
    assert vocabulary_hint(describe(rng.choice(plots()[1]), rng, cite=cite), DEMO.processor) is None


@pytest.mark.parametrize("roles", [(), ("first", "last"), ("picture",)])
def test_the_template_gets_no_hint(roles):
    examples = (draw_example(draw_scene(Random(n))[0], [roles], 124, Random(n), strays=False) for n in range(30))
    templates = [example.prompt for example in examples if "soundscape" in example.prompt]
    assert templates and not any(vocabulary_hint(prompt, DEMO.processor) for prompt in templates)


def test_a_label_or_a_line_break_gets_no_hint():
    assert vocabulary_hint("<Picture 1>\r\nmoves left", DEMO.processor) is None


def test_the_studios_examples_and_the_hints_own_get_no_hint():
    from h3.serve.ui.examples import examples  # the GPU tests run without Gradio

    suggested = vocabulary_hint("A fox", DEMO.processor).split('"')[-2]
    assert not any(vocabulary_hint(prompt, DEMO.processor) for prompt in [suggested, *examples("demo").values()])


@pytest.mark.parametrize(
    ("prompt", "named"),
    [
        ("A red fox, and a fox that trots!", '"fox", '),
        ("A 狐 moves left", '"狐".'),
        ("A red ball " + "z" * 5000, f'"{"z" * 24}".'),
        ("qa qb qc qd qe qf", '"qe" and more.'),
        ("A Yellow Triangle moves left", '"Yellow", "Triangle" in lower case'),
        ("RED ball", '"RED" in lower case'),
    ],
    ids=["repeated", "Chinese", "long", "many", "title", "shouted"],
)
def test_other_words_are_named_once(prompt, named):
    hint = vocabulary_hint(prompt, DEMO.processor)
    assert hint.count(named) == 1 and '"red"' not in hint
