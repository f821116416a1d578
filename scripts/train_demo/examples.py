"""Draw what is trained on: a scene, the pictures that a request gives of it, and its words."""

import string
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import numpy as np

from h3.bench.toy.scene import COLOURS, Scene, any_colour, any_ground, plots, stage
from h3.bench.toy.words import describe
from h3.core.geometry import Size
from h3.expansion.brief import Brief
from h3.expansion.template import template
from h3.inputs import Inputs, Item
from h3.inputs.types import Role
from scripts.train_demo.plan import SQUARE, Bucket

Roles = tuple[Role, ...]

_TASKS: dict[Roles, float] = {(): 5, ("first",): 2, ("last",): 0.7, ("first", "last"): 0.7, ("picture",): 2}
_MARK = "Xxxx"


@dataclass(frozen=True)
class Example:
    scene: Scene
    roles: Roles
    prompt: str


def draw_scene(rng: Random) -> tuple[Scene, list[Roles]]:
    """A scene, and the tasks that can ask for it: what words cannot say needs a picture."""
    scene, tasks, kind = stage(rng.choice(plots()[0]), rng), list(_TASKS), rng.random()
    if kind < 0.3:
        scene, tasks = replace(scene, rgb=any_colour(rng) if rng.random() < 0.7 else scene.rgb), tasks[1:]
    if kind < 0.18:
        scene, tasks = replace(scene, start=(rng.random(), rng.random())), tasks[:-1]
    if kind < 0.06:
        scene = replace(scene, ground=any_ground(scene.rgb, rng))
    return scene, tasks


def draw_editing_scene(bucket: Bucket, rng: Random) -> tuple[Scene, list[Roles]]:
    """As `draw_scene`. Where guides or held rows tell it, a shape can be anywhere, and at any point of its course."""
    scene, tasks = draw_scene(rng)
    scene = replace(scene, radius=scene.radius * bucket.scale)
    if bucket.task is None:
        return scene, tasks
    if rng.random() < 0.6:
        scene = replace(scene, start=(rng.random(), rng.random()))
    if rng.random() < {"pictures": 0, "clip": 0.8, "held": 0.3}[bucket.task]:
        scene = replace(scene, since=rng.uniform(0, 12))
    return scene, [(), (), ("first",), ("picture",)]


def draw_example(scene: Scene, tasks: list[Roles], frames: int, rng: Random, *, strays: bool = True) -> Example:
    """`strays` are words from outside the world, which the model must learn to pass over."""
    roles = rng.choices(tasks, [_TASKS[task] for task in tasks])[0]
    shown = 0.65 if roles else 0.07
    chances = {"shape": shown, "colour": shown if scene.rgb in COLOURS.values() else 1, "direction": 0.07, "pitch": 0.2}
    omit = frozenset(name for name, chance in chances.items() if rng.random() < chance)
    words = describe(scene.plot, rng, omit=omit, cite=roles == ("picture",) and rng.random() < 0.6).split()
    while strays and len(words) < 30 and rng.random() < 0.15:
        words.insert(rng.randint(0, len(words)), "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 6))))
    prompt = " ".join(words)
    if rng.random() < 0.25:
        sentence = prompt[0].upper() + prompt[1:].removesuffix(".")
        prompt = _template(roles, frames).replace(_MARK, sentence.replace("picture 1", "<Picture 1>"))
    return Example(scene, roles, prompt)


def picture_size(role: Role, canvas: Size) -> Size:
    return SQUARE if role == "picture" else canvas


def blank_items(roles: Roles, canvas: Size) -> tuple[Item, ...]:
    """Stand-ins for a request's pictures, where only their sizes and labels matter."""
    sizes = [picture_size(role, canvas) for role in roles]
    return tuple(
        Item(role, role, np.zeros((1, size.height, size.width, 3), np.uint8), visual_label=f"<Picture {number}>")
        for number, (role, size) in enumerate(zip(roles, sizes, strict=True), 1)
    )


@cache
def _template(roles: Roles, frames: int) -> str:
    task = "ref2va" if "picture" in roles else "fl2va" if roles else "t2va"
    return template(Brief.of(_MARK, Inputs(task, SQUARE, frames, blank_items(roles, SQUARE), ())))  # type: ignore[arg-type]
