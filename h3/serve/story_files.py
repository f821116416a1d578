"""Between a story's JSON, whose media are uploads, and the file that `h3 story` runs, whose media lie beside it."""

import json
import re
import tomllib
import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from h3.bodies import map_media
from h3.core.versions import check_version
from h3.errors import InputError
from h3.serve.uploads import Uploads, file_name
from h3.story import FORMAT, Story, StoryShot

FILE_NAME = "story.toml"

_URI = re.compile(r"(?i)(upload|data|base64|https?|file):")
_DEFAULTS = {name: field.default for model in (Story, StoryShot) for name, field in model.model_fields.items()}
_DEFAULTS |= {"start": 0, "use": "all"}  # of a file


def read_story_file(content: bytes | str, media: Iterable[str]) -> tuple[dict[str, Any], list[str]]:
    """The story's fields, and the files that it names which are not among the uploads `media`.

    A file is matched by its name alone, since a browser sends no folders. One that is missing keeps its name.
    """
    try:
        fields = tomllib.loads((content if isinstance(content, str) else content.decode()).removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The story is not TOML in UTF-8: {error}.") from None
    check_version(fields.pop("format", 1), FORMAT, "The story")
    fields.pop("folder", None)  # on its author's machine
    if "shot" in fields and "shots" not in fields:
        fields["shots"] = fields.pop("shot")

    sent: dict[str, str] = {}
    for uri in media:
        if sent.setdefault(_compared(uri), uri) != uri:
            raise InputError(f"Two of the files are called {file_name(uri)!r}. Rename one.")
    named: dict[str, str] = {}
    missing: list[str] = []

    def match(path: Any) -> Any:
        if not isinstance(path, str) or _URI.match(path):
            return path
        if (uri := sent.get(_compared(path))) is None:
            missing.append(path)
        elif Path(other := named.setdefault(uri, path)) != Path(path):
            raise InputError(f"The story names both {other!r:.130} and {path!r:.130}, and uploads have no folders.")
        return uri or path

    return map_media(fields, match), list(dict.fromkeys(missing))


def story_file(fields: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """The TOML of a story's checked fields, and the upload behind each file name in it."""
    names: dict[str, str] = {}  # by URI

    def name_of(uri: str) -> str:
        own, number = Path(file_name(uri)), 1
        while uri not in names:
            name = own.name if number == 1 else f"{own.stem}-{number}{own.suffix}"
            if _compared(name) not in map(_compared, (FILE_NAME, *names.values())):
                names[uri] = name
            number += 1
        return "./" * names[uri].startswith("~") + names[uri]  # which would otherwise mean a home folder

    story = map_media(fields, name_of)
    shots = story.pop("shots")
    lines = [f"format = {FORMAT}", *_pairs(story)]
    for shot in shots:
        lines += ["", "[[shots]]", *_pairs(shot)]
    return "\n".join(lines) + "\n", {name: uri for uri, name in names.items()}


def write_story_zip(fields: dict[str, Any], uploads: Uploads, target: IO[bytes]) -> None:
    """story.toml and its media, in one folder."""
    text, media = story_file(fields)
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        archive.writestr(FILE_NAME, text)
        for name, uri in media.items():
            archive.write(uploads.path(uri), name)


def _compared(path: str) -> str:
    """File systems differ in case, and in how they store accents."""
    return file_name(unicodedata.normalize("NFC", path)).casefold()


def _pairs(table: dict[str, Any]) -> list[str]:
    """Less whatever goes without saying."""
    said = {name: value for name, value in table.items() if value not in (None, [], _DEFAULTS.get(name))}
    return [f"{name} = {_value(value)}" for name, value in said.items()]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = _pairs(value)
        return _value(value["path"]) if "path" in value and len(pairs) == 1 else f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")  # TOML writes all else as JSON does
