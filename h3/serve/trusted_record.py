"""A change inherits its source's references, keyframes and LoRAs, which the source's record names by path.

An uploaded MP4's record may say anything, and the server's own may date from before its folder was moved. So no rank
ever reads a record from the file: it is given this one, whose only paths are uploads and LoRAs of this server.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from h3.checkpoint.loras.choose import split_scale
from h3.errors import InputError
from h3.record import IN_MEMORY, Record, request_json
from h3.request import listed
from h3.serve.catalogue import Catalogue
from h3.serve.uploads import Uploads

_MEDIA = ("first_frame", "last_frame", "references", "guides", "sound")
_PLAIN = ("prompt", "seed", "reference_short_edge")


def trusted(record: Record, catalogue: Catalogue, uploads: Uploads, *, own: bool) -> tuple[Record, list[str]]:
    """The record, and the names of its LoRAs that this server lacks. `own` says that this server wrote it."""

    def upload(path: Any) -> Path:
        return uploads.path("/".join(_parts(path)[-2:]))  # HASH/NAME

    request: dict[str, Any] = {}
    for name in (*_PLAIN, *_MEDIA):
        if (value := record.request.get(name)) not in (None, []):
            try:
                request[name] = request_json(catalogue.with_media({"prompt": "-", name: value}, upload))[name]
            except InputError:
                if name in _MEDIA:  # as for media that never were a file, the change goes without them, and warns
                    request[name] = dict(IN_MEMORY)

    known, missing, request["loras"] = list(catalogue.loras().values()), [], []
    for file, scale in (split_scale(str(lora)) for lora in listed(record.request.get("loras"))):
        name = _parts(file)[-1]
        if found := [path for path in known if str(path) == file] or [path for path in known if path.name == name]:
            request["loras"].append(f"{found[0]}:{scale}")
        else:
            missing.append(name)
    edits = record.edits if own else [{"kind": str(edit.get("kind"))[:20]} for edit in record.edits]
    return replace(record, request=request, edits=edits), missing


def _parts(path: Any) -> list[str]:
    return re.split(r"[/\\]", str(path))
