"""Whatever JSON a body holds, reading it gives requests or an InputError of one short line."""

import copy
from pathlib import Path
from random import Random

from h3 import InputError
from h3.bodies import read_body
from h3.bodies.body_fields import Body, BodyCondition, BodyLora, BodyTarget

GOOD = {
    "task": "ref2va",
    "prompt": "A fox",
    "target": {"short_edge": 768, "aspect_ratio": "16:9", "duration_seconds": 5},
    "conditions": [{"type": "video", "uri": "a.mp4", "role": "reference"}],
    "lora": [{"name": "a", "scale": 1}],
    "seed": [1],
}
NAMES = (
    *(name for fields in (Body, BodyTarget, BodyCondition, BodyLora) for name in fields.model_fields),
    *("lora", "enhance_prompt", "enable_teacache", "audio_cond_noise_aug_for_inference", "size", "self", "", "\ud800"),
    "k" * 20_000,
)
VALUES = (
    *(None, True, False, 0, 1, -1, 2, 768, 2**64, 10**400, 0.5, -0.0, 1e308, 5e-324, float("nan"), float("inf")),
    *(
        "",
        " ",
        "1",
        "0:0",
        "1:0",
        "9" * 20_000,
        "9" * 400 + ":" + "9" * 400,
        "a\nb",
        "\0",
        "\ud800",
        "٣:٢",
        "~nobody/a",
    ),
    *("t2va", "fl2va", "keyframe", "image", "audio", "high", "match", "slow", "http://", "<|image_pad|>"),
)


def value(random, depth=0):
    kind = random.random() if depth < 2 else 1
    if kind < 0.1:
        return [value(random, depth + 1) for _ in range(random.randint(0, 3))]
    if kind < 0.2:
        return {random.choice(NAMES): value(random, depth + 1) for _ in range(random.randint(0, 3))}
    return random.choice(VALUES)


def damaged(random):
    body = copy.deepcopy(GOOD)
    places = [body, body, body["target"], body["conditions"][0], body["lora"][0]]
    for _ in range(random.randint(1, 2)):
        place = random.choice(places)
        place[random.choice(random.choice((NAMES, list(place))))] = value(random)
    return body


def is_accepted(body):
    try:
        return bool(read_body(body, lambda uri: Path("absent.mp4")).requests)
    except InputError as error:
        assert len(str(error).encode()) < 1000 and "\n" not in str(error)
        return False


def test_damaged_bodies():
    random = Random(0)
    accepted = sum(is_accepted(damaged(random)) for _ in range(1500))
    assert 100 < accepted < 1400
