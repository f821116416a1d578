"""The studio's form as the page sends it, and the request that it stands for."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from h3.errors import InputError
from h3.inputs.canvas import MAX_CANVAS_PIXELS, checked_aspect
from h3.media.files import blame
from h3.request import MAX_SECONDS, MAX_SIDE, Request
from h3.serve.catalogue import KEYFRAMES
from h3.serve.serve_options import MAX_TAKES
from h3.serve.ui.typed_fields import Faults, decimal, quoted, typed_length, typed_seed, whole

MODES = ("Text", "Keyframes", "References")
SHAPES = ("auto", "21:9", "16:9", "4:3", "1:1", "3:4", "9:16")
SHORTEST_SECONDS = 0.5


@dataclass
class FormFile:
    """A keyframe, a reference, a guide or a sound track. The first four fields are those that POST /v1/files gave."""

    id: str
    filename: str
    kind: str  # or "missing", for a file of a reused clip that this server lacks
    has_sound: bool = False
    use: str = "all"
    start: str = "0"
    key: str = ""  # the page's name for it, which stays when its list is reordered
    at: str = "0"  # a guide's time

    def as_media(self, place: str, faults: Faults) -> dict[str, Any]:
        return {"path": self.id, "use": self.use, "start": faults.value(place, self._start, 0.0)}

    def as_guide(self, place: str, faults: Faults) -> dict[str, Any]:
        at = faults.value(place, lambda: decimal(self.at, f"The time of {self.filename}"), 0.0)
        return {"source": self.as_media(place, faults), "at": at}

    def _start(self) -> float:
        if (start := decimal(self.start or "0", f"The start of {self.filename}")) < 0:
            raise InputError(f"The start of {self.filename} cannot be before 0 s.")
        return start


@dataclass
class Form:
    """Numbers are text, as typed. A browser's own numbers end at 2**53, which is too few for a seed."""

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
    guides: list[FormFile] = field(default_factory=list)
    sound: FormFile | None = None

    @property
    def labelled(self) -> dict[str, FormFile]:
        """The mode's files, by their places on the page. Another mode's stay in the form, and out of the request."""
        if self.mode == "Keyframes":
            return {name: file for name in KEYFRAMES if (file := self.keyframes.get(name))}
        return by_place(self.references if self.mode == "References" else [])

    @property
    def files(self) -> dict[str, FormFile]:
        track = {self.sound.key or "sound": self.sound} if self.sound else {}
        return self.labelled | by_place(self.guides, "guide") | track

    def without(self, place: str) -> Self:
        """Less one file. The others keep their places."""

        def others(files: dict[str, FormFile]) -> list[FormFile]:
            return [replace(file, key=key) for key, file in files.items() if key != place]

        return replace(
            self,
            keyframes={name: file for name, file in self.keyframes.items() if name != place},
            references=others(by_place(self.references)),
            guides=others(by_place(self.guides, "guide")),
            sound=None if self.files[place] is self.sound else self.sound,
        )

    @property
    def missing(self) -> dict[str, str]:
        """What the user has yet to give, by its place on the page."""
        asks = {
            "Keyframes": "Add a first frame, a last frame or both.",
            "References": "Add a picture or a video as a reference.",
        }
        files = {self.mode.lower(): asks[self.mode]} if self.mode in asks and not self.labelled else {}
        return files | ({} if self.prompt.strip() else {"prompt": "Say what the clip should show."})

    def fields(self) -> dict[str, Any]:
        """Request's fields. Raises InputError for the first thing that is missing or wrong."""
        fields, faults = self.read()
        for fault in (self.missing | faults).values():
            raise InputError(fault)
        return fields

    def read(self) -> tuple[dict[str, Any], Faults]:
        """Request's fields, and the faults."""
        value = (faults := Faults()).value
        value("takes", lambda: whole(str(self.takes), "The number of takes", 1, MAX_TAKES), None)
        strengths = {
            name: value("loras", partial(decimal, text, f"The strength of {name}"), 1.0)
            for name, text in self.loras.items()
        }
        fields: dict[str, Any] = {
            "prompt": value("prompt", lambda: typed_prompt(self.prompt), "-"),
            "seconds": value("seconds", lambda: typed_length(self.seconds, SHORTEST_SECONDS, MAX_SECONDS), 5.0),
            "seed": value("seed", lambda: typed_seed(self.seed, self.takes), None),
            "steps": value("steps", lambda: whole(self.steps, "The number of steps", 1, 1000), None),
            "sampler": self.sampler or None,
            "loras": [f"{name}:{strength}" for name, strength in strengths.items()],
            "guides": [file.as_guide(place, faults) for place, file in by_place(self.guides, "guide").items()],
            "sound": self.sound and self.sound.as_media(self.sound.key or "sound", faults),
            **value("size", self._canvas, {"aspect": self.aspect}),
        }
        if self.mode == "Keyframes":
            fields |= {name: file.id for name, file in self.labelled.items()}
        if self.mode == "References":
            fields["reference_short_edge"] = value("reference_size", self._reference_edge, None)
            fields["references"] = [file.as_media(place, faults) for place, file in self.labelled.items()]
        return fields, faults

    def _canvas(self) -> dict[str, Any]:
        if not self.size.strip():
            return {"aspect": self.aspect}
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×*]\s*(\d{1,9})\s*)?", self.size)
        sides = [int(side) for side in match.groups() if side] if match else [0]
        if 0 in sides:
            raise InputError(f"The size must be a short edge such as 768, or 1344x768, not {quoted(self.size)}.")
        if sides[0] * sides[-1] > MAX_CANVAS_PIXELS:
            raise InputError(f"The size {self.size.strip()} is over the limit of {MAX_CANVAS_PIXELS:,} pixels.")
        with blame(f"The size {self.size.strip()}"):
            checked_aspect(sides[0] / sides[-1], "Choose a squarer one.")
        return {"width": sides[0], "height": sides[1]} if sides[1:] else {"aspect": self.aspect, "short_edge": sides[0]}

    def _reference_edge(self) -> int | str | None:
        if self.reference_size.strip().lower() == "match":
            return "match"
        return whole(self.reference_size, 'The reference edge, unless it is "match",', 1, MAX_SIDE)


def typed_prompt(prompt: str) -> str:
    if orphan := re.search(r"<(?:Picture|Video|Audio) \? [^<>]*>", prompt):  # static/form/labels.js writes it
        raise InputError(f"{orphan[0]} stands for something that you removed. Add it again, or change the prompt.")
    try:
        return Request(prompt=prompt.strip() or "-").prompt
    except InputError as error:
        raise InputError(f"The {error}") from None


def by_place(files: list[FormFile], kind: str = "") -> dict[str, FormFile]:
    return {file.key or f"{kind}{number}": file for number, file in enumerate(files)}
