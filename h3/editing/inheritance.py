"""What a change takes over from the clip that it changes: the prompt, references, LoRAs and keyframes. No torch."""

import os
from bisect import bisect_right
from pathlib import Path
from typing import Any, NamedTuple

from h3.errors import InputError
from h3.record import Record, came_from_memory, files_named

UNTIMED = ("references", "reference_short_edge")
TIMED = ("first_frame", "last_frame", "guides")  # these hold only for a run over the same frames


class Origin(NamedTuple):
    request: dict[str, Any]  # as a record stores it
    expanded_prompt: str | None


def origin_at(record: Record, seconds: float) -> Origin:
    """What made the picture at this time. A film has a prompt for each shot, and a retake may have had its own."""
    try:
        return _origin_at(record, seconds)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError("The clip's record is damaged at 'edits'.") from None


def _origin_at(record: Record, seconds: float) -> Origin:
    origin = Origin(record.request, record.expanded_prompt)
    for edit in reversed(record.edits):
        if edit.get("kind") == "story":
            story = edit["story"]
            shot = story["shots"][bisect_right(edit["starts"], seconds) - 1]
            own = {"prompt": shot["prompt"], "references": [*story["references"], *shot["references"]]}
            return Origin(origin.request | own, None)
        before = edit.get("source_request") or {}
        if _made(edit, seconds) or not before.get("prompt"):
            break
        origin = Origin(before, edit.get("source_expanded_prompt"))
    return origin


def _made(edit: dict[str, Any], seconds: float) -> bool:
    if edit.get("kind") == "extend":
        return seconds >= edit["at"]
    start, end = edit.get("picture") or (0, 0)
    return start <= seconds < end


def readable_media(stored: dict[str, Any], names: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Those of these stored fields that can be read again, and the names of those that cannot.

    A field goes whole, because one missing reference would change the labels of the rest.
    """
    fields = {name: stored[name] for name in names if stored.get(name)}
    lost = [
        name
        for name, value in fields.items()
        if came_from_memory(value) or not all(map(os.path.isfile, files_named(value)))
    ]
    return {name: value for name, value in fields.items() if name not in lost}, [n.replace("_", " ") for n in lost]


def readable_loras(stored: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The stored FILE:SCALE of each LoRA that is still there, and the names of the others."""
    files = {spec: Path(spec.rpartition(":")[0]) for spec in stored.get("loras", ())}
    there = [spec for spec in stored.get("loras", ()) if files[spec].is_file()]
    return there, [f"LoRA {file.name}" for spec, file in files.items() if spec not in there]
