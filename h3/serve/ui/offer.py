"""What the page needs to know of this server before it can draw the form."""

from dataclasses import asdict
from typing import Any

from h3.request import MAX_SECONDS, SAMPLERS
from h3.serve.serve_options import MAX_TAKES
from h3.serve.service import Service
from h3.serve.ui.board import Board, BoardShot
from h3.serve.ui.examples import examples
from h3.serve.ui.form import MODES, SHAPES, SHORTEST_SECONDS, Form


def offer(service: Service) -> dict[str, Any]:
    catalogue = service.catalogue
    return {
        "blank": asdict(Form(preset=catalogue.preset)),
        "board": asdict(Board(preset=catalogue.preset)),
        "shot": asdict(BoardShot()),
        "modes": MODES,
        "shapes": SHAPES,
        "samplers": SAMPLERS,
        "presets": catalogue.presets,
        "examples": examples(catalogue.model),
        "seconds": (SHORTEST_SECONDS, MAX_SECONDS),
        "takes": MAX_TAKES,
        "short_edge": catalogue.geometry.short_edge,
        "reference_edge": catalogue.geometry.reference_short_edge,
        "upload_bytes": service.options.max_upload_bytes,
        "signed_in": bool(service.options.api_key),
    }
