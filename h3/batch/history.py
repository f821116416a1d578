"""What earlier runs left of one job: finished clips, and attempts that did not finish."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from h3.batch.manifest import Entry


@dataclass(frozen=True)
class History:
    """It rides in each new entry, so that a slip in the job file costs no finished work. The newest comes first."""

    clips: tuple[Entry, ...] = ()
    attempts: tuple[Entry, ...] = ()

    @classmethod
    def of(cls, entry: Entry) -> Self:
        entries = [without(each, "earlier") for each in (entry, *entry.get("earlier", ())) if each]
        clips = tuple(each for each in entries if each["state"] == "done")
        return cls(clips, tuple(each for each in entries if each["state"] != "done" and "started" in each))

    @property
    def carried(self) -> Entry:
        """The keys that keep it in a new entry."""
        earlier = [*self.attempts, *self.clips]
        return {"earlier": earlier} if earlier else {}

    @property
    def last_clip(self) -> Entry:
        """The one that h3 left under the job's name. Empty if there is none."""
        return self.clips[0] if self.clips else {}

    def attempt_at(self, digests: Collection[str]) -> Entry:
        return next((attempt for attempt in self.attempts if answers(attempt, digests)), {})

    def after(self, clip: Entry) -> "History":
        """Once `clip` is known to stand under the job's name."""
        clips = (each for each in self.clips if each.get("sha256") not in (None, clip["sha256"]))
        attempts = (each for each in self.attempts if not answers(each, clip.get("digests", ())))
        return History((clip, *clips), tuple(attempts))


def answers(entry: Entry, digests: Collection[str]) -> bool:
    """Whether the entry's clip is, or was to be, the one that a job with these digests asks for."""
    return any(digest in digests for digest in entry.get("digests", ()))


def without(entry: Entry, *keys: str) -> Entry:
    return {key: value for key, value in entry.items() if key not in keys}
