"""manifest.json: each job's state, seed and times. A rerun reads it to learn what is finished."""

import json
from pathlib import Path
from typing import Any

import torch.distributed as dist

from h3.batch.job_rows import check_format
from h3.errors import InputError
from h3.media.files import blame
from h3.media.output import replacing

FORMAT = 1
NAME = "manifest.json"

Entry = dict[str, Any]  # docs/batch.md lists the keys


def read_manifest(folder: Path) -> dict[str, Entry]:
    path = folder / NAME
    if not path.exists():
        return {}
    with blame(path):
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored["format"], FORMAT)
            return {entry["id"]: {"state": entry["state"], **entry} for entry in stored["jobs"]}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError("it is damaged, or not h3's. Move it away to make every clip again.") from None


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
