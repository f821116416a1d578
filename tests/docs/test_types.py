"""What editors are told agrees with what runs. mypy checks typed_program.py beside the package."""

import pytest

import h3
from h3 import keywords
from tests.docs.pages import ROOT


@pytest.mark.parametrize(
    ("order", "typed", "named"),
    [
        (h3.Request, keywords.RequestKeywords, {"prompt"}),
        (h3.Edit, keywords.EditKeywords, {"source", "prompt"}),
        (h3.Extend, keywords.ExtendKeywords, {"source", "prompt"}),
        (h3.Upscale, keywords.UpscaleKeywords, {"source", "prompt"}),
        (h3.Story, keywords.StoryKeywords, {"shots"}),
        (h3.StoryShot, keywords.ShotKeywords, {"prompt"}),
    ],
)
def test_an_orders_keywords_are_its_fields(order, typed, named):
    assert typed.__optional_keys__ | named == order.model_fields.keys()


def test_the_package_says_that_it_is_typed():
    assert (ROOT / "h3/py.typed").is_file()
