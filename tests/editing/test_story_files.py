"""A story's file, as people type it."""

import random
import re
from pathlib import Path

import pytest

import h3
from h3.core.geometry import Geometry
from h3.editing.film_plan import plan_story
from h3.record import as_json

TEXT = (Path(__file__).parents[1] / "stored" / "1.story.toml").read_text(encoding="utf-8")


def load(text, encoding="utf-8"):
    Path("film.toml").write_bytes(text.encode(encoding))
    return h3.Story.load("film.toml")


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("[[shots]]", "[[shot]]"),
        TEXT.replace('"continue"', '" Continued"').replace("4.5", '"4,5 s"'),
        TEXT.replace('falls."""', 'falls. \n"""').replace('["den.png@0"]', '"den.png @ 0s"'),
    ],
    ids=["from Windows", "shot", "other spellings", "stray spaces"],
)
def test_it_reads_like_a_clean_one(typed):
    assert as_json(load(typed)) == as_json(load(TEXT))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seconds = 6", "secnds = 6", "film.toml: Shot 1 ('the den'): Unknown field 'secnds'. Did you mean 'seconds'?"),
        ('prompt = "An', 'promt = "An', "Shot 3: Unknown field 'promt'. Did you mean 'prompt'?"),
        ("at = -1", "time = -1", "Shot 2: guides: Unknown field 'time'"),
        ("seed = 11", "steps = 4", "Shot 3: steps is for the whole story"),
        ('"continue"', '"fade"', "Shot 2: join: "),
        ('"An owl watches."', '" "', "Shot 3: prompt: say what"),
        ("steps = 8", "step = 8", "Did you mean 'steps'?"),
        ('"9:16"', '"tall"', "film.toml: aspect: "),
        ('"0:20"', '"10:00"', "a film lasts at most 600"),
        ("format = 1", "format = 2", "has format 2"),
        ("seconds = 6", "seconds = 6 s", "not TOML"),
    ],
)
def test_a_fault_is_named_with_its_shot(old, new, words):
    with pytest.raises(h3.InputError, match=re.escape(words)):
        load(TEXT.replace(old, new))


def test_paths_start_from_the_files_folder(tmp_path):
    (folder := tmp_path / "my film").mkdir()
    (folder / "grain.safetensors").touch()
    (folder / "a.toml").write_text('loras = ["grain.safetensors:0.5", "by-name"]\nsound = "a.wav"\nshots = ["Dawn."]')
    story = h3.Story.load(folder / "a.toml")
    assert story.loras == (f"{folder / 'grain.safetensors'}:0.5", "by-name")
    assert (story.files, story.folder) == ([folder / "a.wav"], folder / "a.windows")


VALUES = [
    *(
        "0",
        "-1",
        "1e308",
        "nan",
        "-inf",
        "true",
        "9" * 400,
        "1e-300",
        "599",
        "12:30:00",
        "2024-01-01",
        "[]",
        "{}",
        "[[1]]",
    ),
    *('""', '" "', '"end"', '"a@"', '"@1"', '"a@b@2"', '"\\u0000"', '"~nobody/x"', '"http://a/b"', '"."', '"cut"'),
    *(f'"{"é" * 5_000}"', f'"{"a@" * 5_000}"', f'"{"1" * 5_000}"', "{ self = 1 }", "{ source = { path = 3 } }"),
    *('[{ source = "a", at = 1e300 }]', '["a@-9999:59"]', '[{ prompt = "a", name = 3 }]', str(["a@0"] * 40)),
]
KEYS = [*h3.Story.model_fields, *h3.StoryShot.model_fields, "shot", "format", "self", "cls", "shots.prompt"]


def mangled(draw):
    lines = TEXT.splitlines()
    for _ in range(draw.randint(1, 2)):
        at, kind = draw.randrange(len(lines)), draw.random()
        key = lines[at].partition(" = ")[0] if kind < 0.6 and " = " in lines[at] else draw.choice(KEYS)
        lines[at] = f"{key} = {draw.choice(VALUES)}" if kind < 0.9 else lines[at][: draw.randrange(9)]
    return "\n".join(lines)


def test_any_mangled_story_is_planned_or_refused_in_a_line():
    draw, outcomes = random.Random(0), []
    for _ in range(400):
        try:
            outcomes.append(plan_story(load(mangled(draw)), 1, Geometry()).frames)
        except h3.InputError as error:
            assert "\n" not in str(error) and len(str(error)) < 400
            outcomes.append(None)
    assert 20 < outcomes.count(None) < 380
