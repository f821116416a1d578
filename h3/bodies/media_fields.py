"""Every field of an order that names a file, for readers whose users name files by something other than a path."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from h3.errors import InputError
from h3.media.files import blame
from h3.request import MAX_GUIDES, MAX_REFERENCES


def map_media(fields: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """The fields of a Request, a change or a Story, as JSON, with `change` applied to each file's name."""

    def file(entry: Any) -> dict[str, Any]:
        return entry | {"path": change(entry.get("path"))} if isinstance(entry, dict) else {"path": change(entry)}

    def guide(entry: Any) -> dict[str, Any]:
        if isinstance(entry, str) and (typed := re.fullmatch(r"(?s)(.+)@([^@/\\]+)", entry)):
            entry = {"source": typed[1].strip(), "at": typed[2]}
        if not isinstance(entry, dict):
            raise InputError(f'guides: expected URI@SECONDS or {{"source": URI, "at": SECONDS}}, not {entry!r:.80}.')
        return entry | {"source": file(entry.get("source"))}

    def shot(number: int, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        with blame(f"Shot {number}"):
            return entry | map_media({key: entry[key] for key in ("references", "guides") if key in entry}, change)

    mappers: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(("first_frame", "last_frame", "mask"), change),
        "sound": file,
        "references": lambda given: [file(entry) for entry in _listed(given, "references", MAX_REFERENCES)],
        "guides": lambda given: [guide(entry) for entry in _listed(given, "guides", MAX_GUIDES)],
        "shots": lambda given: [shot(*each) for each in enumerate(given, 1)] if isinstance(given, list) else given,
    }
    return {
        name: mappers[name](value) if name in mappers and value is not None else value for name, value in fields.items()
    }


def _listed(value: Any, name: str, most: int) -> list[Any]:
    entries = value if isinstance(value, list) else [value] if value else []
    if len(entries) > most:
        raise InputError(f"The model takes at most {most} {name}, not {len(entries)}.")
    return entries
