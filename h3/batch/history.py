"""What earlier runs left of one job: a finished clip, and an attempt that did not finish."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from h3.batch.manifest import Entry
from h3.errors import InputError
from h3.latents import Latents
from h3.record import Record


@dataclass(frozen=True)
class History:
    """It rides in each new entry until the job is done, so that a slip in the job file costs no finished work."""

    done: Entry
    attempt: Entry  # later than `done`

    @classmethod
    def of(cls, entry: Entry) -> Self:
        newest_first = [{key: value for key, value in entry.items() if key != "earlier"}, *entry.get("earlier", ())]
        done = next((each for each in newest_first if each.get("state") == "done"), {})
        return cls(done, next((each for each in newest_first if "started" in each and each is not done), {}))

    @property
    def carried(self) -> Entry:
        """The keys that keep it in a new entry."""
        earlier = [entry for entry in (self.attempt, self.done) if entry]
        return {"earlier": earlier} if earlier else {}

    def finished(self, digest: str, output: Path) -> Entry | None:
        """The entry of a clip that needs no more work."""
        if not output.is_file():
            return None
        size = output.stat().st_size
        if self.done.get("digest") == digest and self.done.get("bytes") == size:
            return self.done
        if latents := kept_latents(self.unfinished(digest)):
            with suppress(InputError):
                if Record.read(output) == latents.record:  # by `h3 decode`
                    rest = {key: value for key, value in self.attempt.items() if key not in ("error", "latents")}
                    return rest | {"state": "done", "bytes": size}
        return None

    def unfinished(self, digest: str) -> Entry:
        """The seed and the latents of an attempt at the same clip."""
        same = self.attempt.get("digest") == digest
        return {key: self.attempt[key] for key in ("seed", "latents") if same and key in self.attempt}


def kept_latents(entry: Entry) -> Latents | None:
    """None if the file is gone or damaged, or is another clip's by now."""
    with suppress(KeyError, InputError):
        latents = Latents.load(entry["latents"])
        if latents.record.request["seed"] == entry["seed"]:
            return latents
    return None
