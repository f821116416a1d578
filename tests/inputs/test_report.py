import json

import numpy as np
import pytest
from PIL import Image

from h3 import Request, Sound, Video
from h3.core.geometry import Geometry
from h3.inputs import Item, describe, prepare_inputs, write_inputs
from h3.inputs.row_counts import text_rows
from h3.media import read_clip
from tests.media.samples import SMALL, counted, counting, load, noise, tone


def described(geometry, **fields):
    request = Request(prompt="A fox trots through fresh snow.", **fields)
    return json.loads(json.dumps(describe(request, prepare_inputs(request, geometry), geometry)))


def test_the_standard_clip():
    assert described(Geometry()) == {
        "task": "t2va",
        "width": 1344,
        "height": 768,
        "frames": 124,
        "seconds": 5.167,
        "rows": 37_718,
        "rows_by_part": {"text": 8, "given": 0, "audio": 2 * 207, "video": 37 * 24 * 42},
        "labels": [],
        "inputs": [],
        "warnings": [],
    }


def test_rows_of_references():
    sound = Sound(tone(440, 437_333 / 32_000, 32_000), 32_000)
    report = described(SMALL, references=[Video(np.stack(counting(60))), sound, Image.new("RGB", (64, 64))], seconds=15)
    assert report["rows_by_part"]["given"] == 17 * 2 * 3 + 2 * 547 + 2 * 2
    assert [entry["labels"] for entry in report["inputs"]] == [["<Video 1>"], ["<Audio 1>"], ["<Picture 1>"]]
    assert (report["inputs"][0]["frames"], report["inputs"][0]["encoded_frames"]) == (60, 56)
    alone = described(SMALL, seconds=15)["rows"]
    assert report["rows"] == alone + sum(entry["rows"] for entry in report["inputs"])


@pytest.mark.parametrize(
    ("role", "shape", "tokens"),
    [("picture", (1, 2048, 3648), 7296), ("video", (124, 768, 1344), 6 * 1008), ("video", (362, 768, 1344), 16 * 777)],
)
def test_text_rows_count_vision_tokens(role, shape, tokens):
    """The last is past the text encoder's budget for a video, so it looks at 1184x672."""
    assert tokens < text_rows(Item(role, "a", np.broadcast_to(np.uint8(0), (*shape, 3)))) < 1.02 * tokens


def test_written_inputs_are_what_the_model_gets(tmp_path):
    video = Video(np.stack(counting(30)), sound=Sound(tone(440, 1.25, 48_000), 48_000))
    inputs = prepare_inputs(Request(prompt="A clip.", references=[Image.fromarray(noise(50, 70)), video]), SMALL)
    picture, sound, movie = paths = write_inputs(inputs, SMALL, tmp_path / "new")
    assert [path.name for path in paths] == ["picture_1.png", "audio_1.wav", "video_1.mp4"]
    assert sorted(paths) == sorted((tmp_path / "new").iterdir())
    assert np.array_equal(load(picture)[0].frames, inputs.items[0].frames)
    assert np.abs(load(sound)[0].samples - inputs.items[1].samples).max() <= 2**-16
    assert counted(read_clip(movie)[0]) == list(range(30))
