"""A change inherits its source's references, keyframes and LoRAs, which the source's record names by path.

An uploaded MP4's record may say anything, and the server's own may date from before its folder was moved. So no rank
ever reads a record from the file: it is given a copy that holds only fields known here, with paths of this server's.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from h3.errors import InputError
from h3.record import IN_MEMORY, Record, request_json
from h3.request_media import listed
from h3.serve.catalogue import Catalogue
from h3.serve.uploads import Uploads, file_name

_PLAIN = ("prompt", "seed", "seconds", "expand", "reference_short_edge")
# What stands for media that are not among the uploads. A change goes without them, and warns.
_LOST: dict[str, Any] = dict.fromkeys(("first_frame", "last_frame", "sound"), IN_MEMORY)
_LOST |= {"references": [IN_MEMORY], "guides": [IN_MEMORY]}


class _ToldStory(BaseModel):
    references: Any = None
    shots: list[dict[str, Any]] = Field(min_length=1)


class _PastEdit(BaseModel):
    """What is passed on of an entry in a record's `edits`."""

    model_config = ConfigDict(allow_inf_nan=False)

    kind: str = ""
    picture: tuple[float, float] | None = None
    sound: tuple[float, float] | None = None
    strength: float | None = None
    steps: int | None = None
    sigma: float | None = None
    audio_sigma: float | None = None
    silent: bool = False
    at: float = 0
    seconds: float | None = None
    windows: int = 0
    starts: list[float] = []
    story: _ToldStory | None = None
    source_request: dict[str, Any] | None = None
    source_expanded_prompt: str | None = None


@dataclass(frozen=True)
class RecordFilter:
    catalogue: Catalogue
    uploads: Uploads

    def trusted(self, record: Record) -> Record:
        return replace(record, request=self._request(record.request), edits=list(map(self._edit, record.edits)))

    def _edit(self, stored: dict[str, Any]) -> dict[str, Any]:
        try:
            past = _PastEdit.model_validate(stored)
        except ValidationError:
            raise InputError("The clip's record is damaged at 'edits'.") from None
        edit = past.model_dump(mode="json", exclude_unset=True)
        if past.source_request:
            edit["source_request"] = self._request(past.source_request)
        if past.story:
            shared = self._request({"references": past.story.references}).get("references", [])
            shots = [{"references": [], **self._request(shot)} for shot in past.story.shots]
            edit["story"] = {"references": shared, "shots": shots}
        return edit

    def _request(self, stored: dict[str, Any]) -> dict[str, Any]:
        request: dict[str, Any] = {}
        for name in (*_PLAIN, *_LOST):
            if stored.get(name) not in (None, []):
                try:
                    checked = self.catalogue.with_media({"prompt": "-", name: stored[name]}, self._upload)
                    request[name] = request_json(checked)[name]
                except InputError:
                    request |= {name: _LOST[name]} if name in _LOST else {}
        if loras := listed(stored.get("loras")):
            known = list(self.catalogue.loras().values())
            request["loras"] = [self._lora(str(lora), known) for lora in loras]
        return request

    def _upload(self, path: Any) -> Path:
        return self.uploads.path("/".join(re.split(r"[/\\]", str(path))[-2:]))  # HASH/NAME

    def _lora(self, stored: str, known: list[Path]) -> str:
        """FILE:SCALE. For a LoRA that the server lacks, a file of that name in a folder that is never made."""
        file, _, scale = stored.rpartition(":")
        if not re.fullmatch(r"[-+.e0-9]{1,30}", scale):
            file, scale = stored, "1.0"
        name = re.split(r"[/\\]", file)[-1]
        found = [path for path in known if str(path) == file] or [path for path in known if path.name == name]
        return f"{found[0] if found else self.uploads.absent / file_name(name)}:{scale}"
