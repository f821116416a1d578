import re

import pytest

from h3.bench.toy import scene
from h3.checkpoint.model_configs import find_model
from h3.expansion.brief import Brief
from h3.expansion.template import template
from h3.planning.demo_hint import vocabulary_hint
from tests.expansion.samples import MODES, RED, SOUND, VIDEO
from tests.media.samples import prepare

MEDIA = MODES | {"video": {"references": [VIDEO]}, "sound": {"references": [RED, SOUND]}}


def hint(prompt):
    return vocabulary_hint(prompt, find_model("demo").processor)


@pytest.mark.parametrize("media", MEDIA)
def test_a_template_gets_the_hint_of_the_words_that_it_holds(media):
    inputs = prepare(**MEDIA[media])

    def templated(words):
        return hint(template(Brief.of(words, inputs)))

    assert templated("A red ball moves left") is None
    assert templated("Shot 1: A red ball moves left. Shot 2: A blue box moves up.") is None
    assert templated("A red ball moves left. <d>[English] A low tone</d>") is None
    # The template writes "guide" and "timbre" too, but here they are the user's.
    for words in ("A guide fox moves left with a low timbre", "A Yellow Triangle moves left"):
        assert templated(words) == hint(words) is not None


def test_the_hint_names_the_worlds_shapes_colours_directions_and_pitches():
    listed = re.search(r"knows a (.+) in (.+), that moves or bounces (.+), with a (.+) tone", hint("A fox")).groups()
    world = (scene.SHAPES, scene.COLOURS, scene.DIRECTIONS.keys() - {"nowhere"}, scene.PITCHES)
    assert [sorted(re.split(", | or ", names)) for names in listed] == [sorted(names) for names in world]
