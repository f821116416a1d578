"""Plots in plain words."""

from random import Random

from h3.bench.toy.scene import Plot

_SHAPES = {
    "circle": ("circle", "ball", "disc", "dot"),
    "square": ("square", "box", "block", "cube"),
    "triangle": ("triangle", "pyramid"),
}
_COLOURS = {"purple": ("purple", "violet")}
_MOVES = ("moves", "slides", "glides", "drifts", "goes", "travels", "rolls", "moving", "sliding", "is moving")
_BOUNCES = ("bounces", "hops", "jumps", "bouncing", "hopping", "jumping", "is bouncing")
_WAYS = {
    "left": ("left", "to the left", "leftwards", "towards the left", "from right to left", "from the right"),
    "right": ("right", "to the right", "rightwards", "towards the right", "from left to right", "from the left"),
    "up": ("up", "upwards", "upward", "to the top"),
    "down": ("down", "downwards", "downward", "to the bottom"),
    "nowhere": ("on the spot", "in place", "up and down"),
}
_ALONE = {"up": ("rises", "climbs"), "down": ("falls", "sinks"), "nowhere": ("stays still", "stands still", "rests")}
_PITCHES = {
    "low": ("low", "deep", "low-pitched"),
    "middle": ("middle", "medium", "mid", "medium-pitched"),
    "high": ("high", "shrill", "high-pitched"),
}
_SOUNDS = ("tone", "sound", "note", "beep", "hum", "pitch")
_ORDERS = (
    "{subject} {action} with a {sound}",
    "{subject} {action} and makes a {sound}",
    "{subject} {action}, making a {sound}",
    "{subject} {action}. It plays a {sound}",
    "{subject} {action}, {sound}",
    "{subject} with a {sound} {action}",
    "a {sound} plays as {subject} {action}",
    "we hear a {sound} while {subject} {action} on a dark background",
)


def describe(plot: Plot, rng: Random, *, omit: frozenset[str] = frozenset(), cite: bool = False) -> str:
    """`omit` may name shape, colour, direction and pitch. With `cite`, the shape is said to be a reference's."""
    colour = "" if "colour" in omit else rng.choice(_COLOURS.get(plot.colour, (plot.colour,)))
    noun = rng.choice(("shape", "object") if "shape" in omit else _SHAPES[plot.shape])
    name = f"{colour} {noun}".strip()
    if cite:
        subject = f"the {name} {rng.choice(('in', 'from', 'of'))} {rng.choice(('<Picture 1>', 'picture 1'))}"
    else:
        article = "an" if name[0] in "aeiou" else "a"
        subject = rng.choice((f"{article} {name}", f"{article} {name}", f"the {name}", name))

    action = rng.choice(_BOUNCES if plot.bounces else _MOVES)
    resting = plot.direction == "nowhere" and not plot.bounces
    if resting or ("direction" not in omit and not plot.bounces and plot.direction in _ALONE and rng.random() < 0.2):
        action = "" if "direction" in omit else rng.choice(_ALONE[plot.direction])
    elif "direction" not in omit:
        action += f" {rng.choice(_WAYS[plot.direction])}"

    order = "{subject} {action}" if "pitch" in omit else rng.choice(_ORDERS)
    sound = f"{rng.choice(_PITCHES[plot.pitch])} {rng.choice(_SOUNDS)}"
    words = " ".join(order.format(subject=subject, action=action, sound=sound).split())
    return (words[0].upper() + words[1:] if rng.random() < 0.7 else words) + rng.choice((".", ".", ""))
