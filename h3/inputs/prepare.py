"""From a request to what the model gets. Everything that can be wrong with a user's media is found here."""

import re
from collections import Counter
from dataclasses import replace

from h3.core.geometry import FPS, Geometry
from h3.inputs.canvas import canvas_and_keyframes
from h3.inputs.guides import prepare_guide, prepare_track
from h3.inputs.notes import Notes
from h3.inputs.references import prepare_references
from h3.inputs.types import Inputs, Item
from h3.request import MAX_SECONDS, Request

DRAFT_SECONDS = 4


def prepare_inputs(request: Request, geometry: Geometry) -> Inputs:
    """Decode, check and size the request's media. Raises InputError; loads no weights."""
    notes = Notes()
    frames = geometry.frames(request.seconds)
    if request.seconds < DRAFT_SECONDS and frames < geometry.frames(DRAFT_SECONDS):
        notes.add(f"{frames / FPS:.2f} s is a draft: the model was made for {DRAFT_SECONDS} to {MAX_SECONDS} s.")
    canvas, keyframes = canvas_and_keyframes(request, geometry, frames, notes)
    guides = [prepare_guide(guide, n, geometry, canvas, frames, notes) for n, guide in enumerate(request.guides, 1)]
    references = prepare_references(request, geometry, canvas, frames, notes)
    track = [] if request.sound is None else [prepare_track(request.sound, geometry, frames, notes)]
    items = _labelled(keyframes + guides + references + track)
    inputs = Inputs(request.task, canvas, frames, items, ())
    return replace(inputs, warnings=(*notes.lines, *label_warnings(request.prompt, inputs.labels)))


def _labelled(items: list[Item]) -> tuple[Item, ...]:
    counts: Counter[str] = Counter()

    def label(kind: str) -> str:
        counts[kind] += 1
        return f"<{kind} {counts[kind]}>"

    return tuple(
        item
        if item.role in ("guide", "track")
        else replace(
            item,
            audio_label=None if item.samples is None else label("Audio"),
            visual_label=None if item.frames is None else label("Video" if item.role == "video" else "Picture"),
        )
        for item in items
    )


def label_warnings(prompt: str, labels: list[str]) -> list[str]:
    cited = re.findall(r"<\s*(picture|image|video|audio)[\s_]*(\d{1,4})\s*>", prompt, re.IGNORECASE)
    unknown = [label for kind, number in cited if (label := f"<{kind.title()} {int(number)}>") not in labels]
    known = f"The labels are {', '.join(labels)}." if labels else "The request has no media."
    return [f"The prompt cites {', '.join(dict.fromkeys(unknown))}, which no input has. {known}"] if unknown else []
