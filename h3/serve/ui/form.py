"""The studio's form as the page sends it, and the request that it stands for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from h3.errors import InputError
from h3.inputs.canvas import MAX_CANVAS_PIXELS, checked_aspect
from h3.media.files import blame
from h3.request import MAX_SECONDS, MAX_SIDE, Request
from h3.serve.catalogue import KEYFRAMES
from h3.serve.serve_options import MAX_TAKES

MODES = ("Text", "Keyframes", "References")
SHAPES = ("auto", "21:9", "16:9", "4:3", "1:1", "3:4", "9:16")
SHORTEST_SECONDS = 0.5

_ANY_SEED = ("random", "-1")  # the box's placeholder, and what other tools take for it

T = TypeVar("T")


@dataclass
class FormFile:
    """A keyframe or a reference. The first four fields are those that POST /v1/files gave."""

    id: str
    filename: str
    kind: str  # or "missing", for a file of a reused clip that this server lacks
    has_sound: bool = False
    use: str = "all"
    start: str = "0"
    key: str = ""  # the page's name for a reference, which stays when the list is reordered


@dataclass
class Form:
    """Numbers are text, as typed: a slip can then be quoted, and a browser's numbers end at 2**53."""

    mode: str = MODES[0]
    keyframes: dict[str, FormFile | None] = field(default_factory=dict)  # first_frame and last_frame
    references: list[FormFile] = field(default_factory=list)
    prompt: str = ""
    seconds: str = "5"
    aspect: str = "auto"
    preset: str | None = None
    takes: int = 1
    seed: str = ""
    loras: dict[str, str] = field(default_factory=dict)  # name to strength
    steps: str = ""
    sampler: str = ""
    size: str = ""  # a short edge, or WIDTHxHEIGHT
    reference_size: str = ""

    @property
    def files(self) -> dict[str, FormFile]:
        """By their places on the page. Files of another mode stay in the form, and out of the request."""
        if self.mode == "Keyframes":
            return {name: file for name in KEYFRAMES if (file := self.keyframes.get(name))}
        listed = self.references if self.mode == "References" else []
        return {file.key or str(place): file for place, file in enumerate(listed)}

    @property
    def missing(self) -> dict[str, str]:
        """What the user has yet to give, by its place on the page."""
        asks = {
            "Keyframes": "Add a first frame, a last frame or both.",
            "References": "Add a picture or a video as a reference.",
        }
        files = {self.mode.lower(): asks[self.mode]} if self.mode in asks and not self.files else {}
        return files | ({} if self.prompt.strip() else {"prompt": "Say what the clip should show."})

    def fields(self) -> dict[str, Any]:
        """Request's fields. Raises InputError for the first thing that is missing or wrong."""
        fields, faults = self.read()
        for fault in (self.missing | faults).values():
            raise InputError(fault)
        return fields

    def read(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Request's fields, and the faults by place. A field at fault gets its usual value, so the rest is judged."""
        faults: dict[str, str] = {}

        def value(place: str, read: Callable[[], T], usual: T) -> T:
            try:
                return read()
            except InputError as error:
                faults.setdefault(place, str(error))
                return usual

        value("takes", lambda: _whole(str(self.takes), "The number of takes", 1, MAX_TAKES), None)
        strengths = {
            name: value("loras", partial(_decimal, text, f"The strength of {name}"), 1.0)
            for name, text in self.loras.items()
        }
        fields: dict[str, Any] = {
            "prompt": value("prompt", self._prompt, "-"),
            "seconds": value("seconds", self._seconds, 5.0),
            "seed": value("seed", self._seed, None),
            "steps": value("steps", lambda: _whole(self.steps, "The number of steps", 1, 1000), None),
            "sampler": self.sampler or None,
            "loras": [f"{name}:{strength}" for name, strength in strengths.items()],
            **value("size", self._canvas, {"aspect": self.aspect}),
        }
        if self.mode == "Keyframes":
            fields |= {name: file.id for name, file in self.files.items()}
        if self.mode == "References":
            fields["reference_short_edge"] = value("reference_size", self._reference_edge, None)
            fields["references"] = [
                {"path": file.id, "use": file.use, "start": value(place, partial(_start, file), 0.0)}
                for place, file in self.files.items()
            ]
        return fields, faults

    def _prompt(self) -> str:
        if orphan := re.search(r"<(?:Picture|Video|Audio) \? [^<>]*>", self.prompt):  # static/form/labels.js writes it
            raise InputError(f"{orphan[0]} stands for something that you removed. Add it again, or change the prompt.")
        try:
            return Request(prompt=self.prompt.strip() or "-").prompt
        except InputError as error:
            raise InputError(f"The {error}") from None

    def _seconds(self) -> float:
        seconds = _decimal(self.seconds, "The length")
        if not SHORTEST_SECONDS <= seconds <= MAX_SECONDS:
            raise InputError(f"The length must be {SHORTEST_SECONDS} to {MAX_SECONDS} s, not {seconds:g}.")
        return seconds

    def _seed(self) -> int | None:
        highest = 2**64 - max(1, self.takes)  # each take has the next seed
        return None if self.seed.strip().lower() in _ANY_SEED else _whole(self.seed, "The seed", 0, highest)

    def _canvas(self) -> dict[str, Any]:
        if not self.size.strip():
            return {"aspect": self.aspect}
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×*]\s*(\d{1,9})\s*)?", self.size)
        sides = [int(side) for side in match.groups() if side] if match else [0]
        if 0 in sides:
            raise InputError(f"The size must be a short edge such as 768, or 1344x768, not {_quoted(self.size)}.")
        if sides[0] * sides[-1] > MAX_CANVAS_PIXELS:
            raise InputError(f"The size {self.size.strip()} is over the limit of {MAX_CANVAS_PIXELS:,} pixels.")
        with blame(f"The size {self.size.strip()}"):
            checked_aspect(sides[0] / sides[-1], "Choose a squarer one.")
        return {"width": sides[0], "height": sides[1]} if sides[1:] else {"aspect": self.aspect, "short_edge": sides[0]}

    def _reference_edge(self) -> int | str | None:
        if self.reference_size.strip().lower() == "match":
            return "match"
        return _whole(self.reference_size, 'The reference edge, unless it is "match",', 1, MAX_SIDE)


def _start(file: FormFile) -> float:
    if (start := _decimal(file.start or "0", f"The start of {file.filename}")) < 0:
        raise InputError(f"The start of {file.filename} cannot be before 0 s.")
    return start


def _whole(text: str, what: str, least: int, most: int) -> int | None:
    if not (text := text.strip()):
        return None
    if not text.isdecimal():
        raise InputError(f"{what} must be a whole number, not {_quoted(text)}.")
    if len(text) > 20 or not least <= int(text) <= most:
        raise InputError(f"{what} must be {least} to {most}.")
    return int(text)


def _decimal(text: str, what: str) -> float:
    """A comma is taken for the point, which is what many phones' number pads offer."""
    if not re.fullmatch(r"-?(\d{1,9}[.,]?\d*|[.,]\d+)", text.strip()):
        raise InputError(f"{what} must be a number{f', not {_quoted(text)}' if text.strip() else ''}.")
    return float(text.replace(",", "."))


def _quoted(text: str) -> str:
    return f'"{text.strip():.40}"'
