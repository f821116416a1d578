"""The storyboard as the page sends it, and the story that it stands for."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from h3.changes import MAX_FILM_SECONDS
from h3.errors import InputError
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder
from h3.serve.ui.faults import file_named_in, plan_around_faults
from h3.serve.ui.figures import order_figures
from h3.serve.ui.form import Form, FormFile, by_place, typed_prompt
from h3.serve.ui.typed_fields import Faults, notes_of, typed_length, typed_seed

_SHORTEST_SHOT = 0.1  # seconds. A shot is lengthened to what the model can make
_OF_A_SHOT = re.compile(r"Shot (\d+)(?: \(.*?\))?(?:, window \d+ of \d+)?: (.*)", re.DOTALL)


@dataclass
class BoardShot:
    """Its notes stand at the places KEY, KEY-prompt, KEY-seconds and KEY-seed, and at its files' keys."""

    key: str = ""
    prompt: str = ""
    seconds: str = "5"
    join: Literal["cut", "continue"] = "cut"
    name: str = ""
    seed: str = ""
    guides: list[FormFile] = field(default_factory=list)
    references: list[FormFile] = field(default_factory=list)

    @property
    def files(self) -> dict[str, FormFile]:
        return by_place(self.guides, "guide") | by_place(self.references)

    def read(self, faults: Faults) -> dict[str, Any]:
        key, value = self.key, faults.value
        return {
            "prompt": value(f"{key}-prompt", lambda: typed_prompt(self.prompt), "-"),
            "seconds": value(
                f"{key}-seconds", lambda: typed_length(self.seconds, _SHORTEST_SHOT, MAX_FILM_SECONDS), 5.0
            ),
            "join": self.join,
            "name": self.name.strip() or None,
            "seed": value(f"{key}-seed", lambda: typed_seed(self.seed), None),
            "guides": [file.as_guide(place, faults) for place, file in by_place(self.guides, "guide").items()],
            "references": [file.as_media(place, faults) for place, file in by_place(self.references).items()],
        }


@dataclass
class Board(Form):
    """What all shots share is in the form's fields. Its prompt, length, keyframes, guides and takes are not used."""

    mode: str = "References"
    shots: list[BoardShot] = field(default_factory=list)
    expand: bool = False

    @property
    def missing(self) -> dict[str, str]:
        wordless = {
            f"{shot.key}-prompt": "Say what this shot should show." for shot in self.shots if not shot.prompt.strip()
        }
        return wordless if self.shots else {"shots": "Add a shot."}

    def story(self) -> tuple[dict[str, Any], Faults]:
        """Story's fields, and the faults."""
        shared, faults = self.read()
        shared = {name: value for name, value in shared.items() if name not in ("prompt", "seconds", "guides")}
        return shared | {"shots": [shot.read(faults) for shot in self.shots], "expand": self.expand}, faults


def film_order(service: Service, board: Board) -> tuple[StoredOrder | None, Faults]:
    """The order, unless something is wrong, and the faults. An empty prompt is none of them: see `Board.missing`."""
    fields, faults = board.story()
    for files in (board.files, *(shot.files for shot in board.shots)):
        for place, file in files.items():
            try:
                service.uploads.path(file.id)
            except InputError:
                faults[place] = f"{file.filename} is not on this server: add it again."
    if faults or not board.shots:
        return None, faults
    try:
        return service.drafts.story(fields, board.preset), faults
    except InputError as error:
        # A fault in what all shots share is met in the first, and is not that shot's own.
        shared = {at: text for at, text in plan_around_faults(service, board)[2].items() if text in str(error)}
        return None, Faults(shared or _placed(board, str(error)))


def review_board(service: Service, board: Board) -> dict[str, Any]:
    order, faults = film_order(service, board)
    notes = notes_of("missing", board.missing) + notes_of("error", faults)
    for text in order.warnings if order else ():
        notes += notes_of("warning", _placed(board, text))
    return {"notes": notes, "plan": order and order_figures(service, order), "loras": list(service.catalogue.loras())}


def _placed(board: Board, message: str) -> dict[str, str]:
    """Beside the file or the shot that it names."""
    if not (found := _OF_A_SHOT.fullmatch(message)):
        return {file_named_in(message, board.files) or "plan": message}
    shot, text = board.shots[int(found[1]) - 1], found[2]
    return {file_named_in(text, board.files | shot.files) or shot.key: text}
