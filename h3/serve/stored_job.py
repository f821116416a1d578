"""A job as it is stored, and each change that can happen to it. docs/api.md describes the format."""

import copy
import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from h3.serve.http_refusals import Conflict, NotFound

State = Literal["queued", "running", "completed", "failed", "cancelled", "deleted"]
JobKind = Literal["generate", "edit", "extend", "upscale", "story"]

MOST_INTERRUPTIONS = 3  # a job that was running at this many crashes may be their cause


@dataclass(frozen=True)
class TakeId:
    job_id: str
    take: int


@dataclass(frozen=True)
class StoredOrder:
    """What was asked for. Files are named by upload and LoRAs by name, so the folder can be moved."""

    request: dict[str, Any]  # Request's fields, with a seed. For other kinds, those that stand for the job
    preset: str
    overrides: dict[str, Any]  # of the preset's settings
    takes: int  # take k has seed + k
    model: str  # the name that clients see
    width: int
    height: int
    frames: int
    rows: int
    steps: int
    warnings: list[str]
    # What the job was accepted with. Jobs from format 1 have None for both, and run with the server's.
    settings: dict[str, Any] | None = None  # those that shape the clip
    weights: list[str] | None = None  # the model's folder or Hub id, then any files that replace its parts
    kind: JobKind = "generate"
    made_from: TakeId | None = None  # that take may have been deleted since
    details: dict[str, Any] = field(default_factory=dict)  # whatever else its kind needs, as JSON

    def fields_of(self, take: int) -> dict[str, Any]:
        """Those of the Request, change or Story that makes this take."""
        fields = copy.deepcopy(self.details.get("fields", self.request))
        varied = fields["shots"][self.details["shot"] - 1] if "shot" in self.details else fields
        varied["seed"] = self.request["seed"] + take
        return fields


@dataclass(frozen=True)
class Take:
    """One finished clip."""

    seed: int
    seconds: float  # that it took to make
    timings: dict[str, float]  # seconds in each stage
    peak_bytes: int | None  # of GPU memory, on the fullest rank
    machine: str  # what made it, such as "2 x NVIDIA H100"
    warnings: list[str]
    number: int = 0  # in its job; it stays when other takes are deleted
    finished: float = 0.0  # Unix time
    favourite: bool = False
    used: dict[str, Any] = field(default_factory=dict)  # the spans, sigma and so on that a change really had


@dataclass(frozen=True)
class StoredJob:
    """Each take is in one of `done`, `cancelled_takes`, `deleted_takes` and `unmade`."""

    order: StoredOrder
    id: str = field(default_factory=lambda: f"video_{secrets.token_hex(12)}")
    state: State = "queued"
    created: float = field(default_factory=time.time)
    ended: float | None = None
    done: tuple[Take, ...] = ()  # by number
    error: str | None = None  # why it failed or, while it is queued, why it cannot start
    cancelled_takes: frozenset[int] = frozenset()  # cancelled alone, and not with the whole job
    deleted_takes: frozenset[int] = frozenset()
    interruptions: int = 0

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def unmade(self) -> list[int]:
        """The takes that are still to be made, if the job is active or is queued again."""
        settled = {take.number for take in self.done} | self.cancelled_takes | self.deleted_takes
        return [number for number in range(self.order.takes) if number not in settled]

    def take(self, number: int) -> Take:
        for take in self.done:
            if take.number == number:
                return take
        coming = self.active and number in self.unmade
        raise NotFound(f"{self.id} is not finished yet." if coming else f"{self.id} has no take {number}.")

    def wants(self, number: int) -> bool:
        return self.state == "running" and number in self.unmade

    def starting(self) -> Self:
        return replace(self, state="running", error=None) if self.state == "queued" else self

    def held(self, reason: str) -> Self:
        return replace(self, error=reason) if self.state == "queued" else self

    def with_take(self, take: Take) -> Self:
        if not self.wants(take.number):
            return self
        return replace(self, done=tuple(sorted((*self.done, take), key=lambda each: each.number)))._settled()

    def ending(self, state: State, error: str | None = None) -> Self:
        """A job ends once: whichever of a cancel and a result comes second changes nothing."""
        return replace(self, state=state, error=error, ended=time.time()) if self.active else self

    def interrupted(self, *, crashed: bool) -> Self:
        """A running job goes back to the queue, with its finished takes."""
        if self.state != "running":
            return self
        job = replace(self, state="queued", interruptions=self.interruptions + crashed)
        cause = f"The server died {MOST_INTERRUPTIONS} times while making this clip. It may be too large."
        return job.ending("failed", cause) if job.interruptions >= MOST_INTERRUPTIONS else job._settled()

    def cancelling(self, number: int | None) -> Self:
        """The whole job, or one take. What is finished already is not touched."""
        if number is None:
            return self.ending("cancelled")
        self.check(number)
        if not self.active or number not in self.unmade:
            return self
        return replace(self, cancelled_takes=self.cancelled_takes | {number})._settled()

    def deleting(self, number: int | None) -> Self:
        """The whole job, or one take. A job goes with its last take."""
        if number is not None:
            self.check(number)
        gone = self.deleted_takes | (set(range(self.order.takes)) if number is None else {number})
        kept = tuple(take for take in self.done if take.number not in gone)
        job = replace(self, done=kept, deleted_takes=gone, cancelled_takes=self.cancelled_takes - gone)
        return replace(job, state="deleted") if len(gone) == self.order.takes else job._settled()

    def requeued(self, number: int | None) -> Self:
        """Undoes a cancel, or tries a failed job again. Asking twice does no more than asking once."""
        if number is None:
            cancelled = self.cancelled_takes if self.unmade else frozenset()
        else:
            self.check(number)
            others = set() if self.active else set(self.unmade)  # they stopped with the job, and stay so
            cancelled = (self.cancelled_takes | others) - {number}
        job = replace(self, cancelled_takes=cancelled)
        if not job.unmade or (number is not None and number not in job.unmade):
            raise Conflict(f"{self.id if number is None else f'Take {number} of {self.id}'} is finished already.")
        return job if job.active else replace(job, state="queued", ended=None, error=None, interruptions=0)

    def favouring(self, number: int, favourite: bool) -> Self:
        marked = replace(self.take(number), favourite=favourite)
        return replace(self, done=tuple(marked if take.number == number else take for take in self.done))

    def check(self, number: int) -> None:
        if number not in range(self.order.takes) or number in self.deleted_takes:
            raise NotFound(f"{self.id} has no take {number}.")

    def _settled(self) -> Self:
        return self if self.unmade else self.ending("completed" if self.done else "cancelled")
