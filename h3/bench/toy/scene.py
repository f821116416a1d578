"""What can happen in the world, and which of it is kept out of training."""

import colorsys
import itertools
import math
from dataclasses import dataclass
from functools import cache
from random import Random

Rgb = tuple[float, float, float]  # each from 0 to 1

SHAPES = ("circle", "square", "triangle")
COLOURS: dict[str, Rgb] = {
    "red": (0.95, 0.15, 0.15),
    "orange": (1.0, 0.55, 0.1),
    "yellow": (0.95, 0.92, 0.15),
    "green": (0.15, 0.8, 0.25),
    "blue": (0.2, 0.4, 1.0),
    "purple": (0.7, 0.25, 0.9),
    "white": (0.95, 0.95, 0.95),
}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1), "nowhere": (0, 0)}
# In Hz. Each fits a whole number of periods into an audio latent, so the latents need carry no phase.
PITCHES = {"low": 280, "middle": 440, "high": 720}
NIGHT: Rgb = (0.07, 0.08, 0.12)
RADII = (14.0, 20.0)  # pixels

HELD_OUT = 50


@dataclass(frozen=True)
class Plot:
    """All that words can say of a scene."""

    shape: str
    colour: str
    direction: str
    bounces: bool
    pitch: str


@dataclass(frozen=True)
class Scene:
    plot: Plot
    rgb: Rgb  # the plot's colour, unless a picture is to show another
    radius: float
    start: tuple[float, float]  # from 0 to 1 across the room that the shape has, rightwards and downwards
    ground: Rgb = NIGHT
    since: float = 0  # seconds for which the scene has run when the clip starts, as in a later window of a film


@cache
def plots() -> tuple[tuple[Plot, ...], tuple[Plot, ...]]:
    """Those for training, and those held out: combinations that the model has never seen."""
    every = [Plot(*choice) for choice in itertools.product(SHAPES, COLOURS, DIRECTIONS, (False, True), PITCHES)]
    Random(0).shuffle(every)
    return tuple(every[HELD_OUT:]), tuple(every[:HELD_OUT])


def stage(plot: Plot, rng: Random) -> Scene:
    """The scene that words alone call for. The shape starts on the side that it moves away from."""
    x, y = (
        rng.uniform(0.25, 0.75) if sign == 0 else 0.5 - sign * rng.uniform(0.38, 0.5)
        for sign in DIRECTIONS[plot.direction]
    )
    return Scene(plot, COLOURS[plot.colour], rng.uniform(*RADII), (x, y))


def any_colour(rng: Random) -> Rgb:
    """One that shows against the night."""
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 1), rng.uniform(0.6, 1))


def any_ground(rgb: Rgb, rng: Random) -> Rgb:
    """White, grey or any colour, unlike `rgb`."""
    while True:
        grey = rng.choice((0.0, 1.0, rng.random()))
        ground = (grey, grey, grey) if rng.random() < 0.5 else (rng.random(), rng.random(), rng.random())
        if math.dist(ground, rgb) > 0.5:
            return ground
