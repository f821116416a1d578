"""The values of the studio's controls, to and from a request's fields."""

import re
from dataclasses import dataclass, field
from typing import Any

from h3.errors import InputError
from h3.serve.catalogue import KEYFRAMES

MODES = ("Text", "Keyframes", "References")
SHAPES = ("auto", "21:9", "16:9", "4:3", "1:1", "3:4", "9:16")
SHORTEST_SECONDS = 0.5

_ANY_SEED = ("random", "-1")  # the box's placeholder, and what other tools take for it


@dataclass
class Form:
    """A file is what POST /v1/files gave; a reference also has `use` and `start`."""

    mode: str = MODES[0]
    keyframes: dict[str, Any] = field(default_factory=dict)  # first_frame and last_frame
    references: list[dict[str, Any]] = field(default_factory=list)
    prompt: str = ""
    seconds: float = 5
    aspect: str = "auto"
    preset: str | None = None
    takes: int = 1
    seed: str = ""  # text, because a browser's numbers end at 2**53
    loras: dict[str, float] = field(default_factory=dict)  # name to scale
    steps: str = ""
    size: str = ""  # a short edge, or WIDTHxHEIGHT
    reference_size: str = ""

    def fields(self) -> dict[str, Any]:
        """Files that belong to another mode stay in the form, and out of the request."""
        if not self.seconds:
            raise InputError("Give a length in seconds.")
        fields = {
            "prompt": self.prompt or "",
            "seconds": self.seconds,
            "seed": None if (self.seed or "").strip().lower() in _ANY_SEED else _whole(self.seed, "The seed"),
            "steps": _whole(self.steps, "Steps"),
            "loras": [f"{name}:{scale}" for name, scale in (self.loras or {}).items()],
        }
        if canvas := re.fullmatch(r"\s*(\d{1,5})\s*[xX×*]\s*(\d{1,5})\s*", self.size or ""):
            fields |= {"width": int(canvas[1]), "height": int(canvas[2])}
        else:
            fields |= {"aspect": self.aspect, "short_edge": _whole(self.size, "The size", " or WIDTHxHEIGHT")}
        if self.mode == "Keyframes":
            fields |= {name: file["id"] for name in KEYFRAMES if (file := (self.keyframes or {}).get(name))}
        if self.mode == "References":
            fields["references"] = [
                {"path": file["id"], "use": file.get("use", "all"), "start": file.get("start", 0)}
                for file in self.references or []
            ]
            match = (self.reference_size or "").strip().lower() == "match"
            edge = "match" if match else _whole(self.reference_size, "The reference size", ' or "match"')
            fields["reference_short_edge"] = edge
        return fields

    @property
    def missing(self) -> str | None:
        """What the user has yet to give."""
        if self.mode == "Keyframes" and not any((self.keyframes or {}).values()):
            return "Add a first frame, a last frame or both."
        if self.mode == "References" and not self.references:
            return "Add a picture or a video as a reference."
        return None if (self.prompt or "").strip() else "Say what the clip should show."


def _whole(text: str | None, what: str, or_else: str = "") -> int | None:
    text = (text or "").strip()
    if text and not (text.isdecimal() and len(text) <= 20):
        raise InputError(f"{what} must be a whole number{or_else}, not {text!r:.40}.")
    return int(text) if text else None
