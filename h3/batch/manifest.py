"""manifest.json: each job's state, seed and times. A rerun reads it to learn what is finished."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist
from pydantic import BaseModel, ConfigDict, Field

from h3.batch.digest import recipe_of
from h3.core.versions import check_version
from h3.errors import InputError
from h3.latents import Latents
from h3.media.files import blame
from h3.media.output import replacing

FORMAT = 2
NAME = "manifest.json"

Entry = dict[str, Any]  # docs/batch.md lists the keys


class _StoredEntry(BaseModel):
    """The keys that a rerun acts on, and what each must be if it is there."""

    model_config = ConfigDict(strict=True)

    id: str = Field(pattern=r"^[^/\\\x00]+$", max_length=240)
    state: Literal["pending", "running", "done", "failed"]
    seed: int | None = Field(None, ge=0, lt=2**64)
    digest: str = ""  # format 1
    digests: list[str] = []
    recipe: str = ""
    said: str = ""
    sha256: str = Field("", pattern=r"^[0-9a-f]{64}$")
    latents: str = ""
    earlier: list["_StoredEntry"] = []


def read_manifest(folder: Path) -> dict[str, Entry]:
    """By id, as the present format has them."""
    path = folder / NAME
    if not path.exists():
        return {}
    with blame(path):
        content = path.read_bytes()
    try:
        stored = json.loads(content)
        version = check_version(stored["format"], FORMAT, path)
        for entry in stored["jobs"]:
            _StoredEntry.model_validate(entry)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path}: it is damaged, or not h3's. Move it away. Clips whose records fit their jobs will still count."
        ) from None
    return {entry["id"]: _migrated(entry, folder) if version == 1 else entry for entry in stored["jobs"]}


def _migrated(old: Entry, folder: Path) -> Entry:
    """Format 1 has one digest, and knows latents by their whole path alone. Clips get their hashes when next seen."""
    entry = {key: value for key, value in old.items() if key not in ("digest", "latents")}
    if "digest" in old:
        entry["digests"] = [old["digest"]]
    if "earlier" in old:
        entry["earlier"] = [_migrated(each, folder) for each in old["earlier"]]
    for name in (old["latents"], Path(old["latents"]).name) if "latents" in old else ():
        with suppress(InputError):
            entry |= {"latents": name, "recipe": recipe_of(Latents.load(folder / name).record)}
    return entry


class Manifest:
    """Each replica's first rank holds a copy. Changes pass through the store, in one order for all."""

    def __init__(self, folder: Path, entries: dict[str, Entry], store: dist.Store) -> None:
        self.entries, self._path, self._store, self._seen = entries, folder / NAME, store, 0

    def put(self, entry: Entry) -> None:
        self._store.set(f"change/{self._store.add('changes', 1)}", json.dumps(entry))
        # With no lock, an older copy can land on a newer one. Its writer then finds more changes, and writes again.
        while self.catch_up():
            self.write()

    def catch_up(self) -> bool:
        """Whether there was any news."""
        first, self._seen = self._seen + 1, self._store.add("changes", 0)
        for number in range(first, self._seen + 1):
            change = json.loads(self._store.get(f"change/{number}"))
            self.entries[change["id"]] = change
        return first <= self._seen

    def write(self) -> None:
        jobs = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in self.entries.values())
        with replacing(self._path) as partial:
            partial.write_text(f'{{"format": {FORMAT}, "jobs": [\n{jobs}\n]}}\n', "utf-8", "backslashreplace")
