"""A job as it is stored. docs/api.md describes the format."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["queued", "running", "completed", "failed", "cancelled"]


@dataclass(frozen=True)
class StoredOrder:
    """What was asked for. Files are named by upload and LoRAs by name, so the folder can be moved."""

    request: dict[str, Any]  # Request's fields, with a seed
    preset: str
    overrides: dict[str, Any]  # of the preset's settings
    takes: int  # take k has seed + k
    model: str
    width: int
    height: int
    frames: int
    rows: int
    steps: int
    warnings: list[str]


@dataclass(frozen=True)
class Take:
    """One finished clip."""

    seed: int
    seconds: float  # that it took to make
    timings: dict[str, float]  # seconds in each stage
    peak_bytes: int | None  # of GPU memory, on the fullest rank
    machine: str  # what made it, such as "2 x NVIDIA H100"
    warnings: list[str]


@dataclass(frozen=True)
class StoredJob:
    order: StoredOrder
    id: str = field(default_factory=lambda: f"video_{secrets.token_hex(12)}")
    state: State = "queued"
    created: float = field(default_factory=time.time)
    ended: float | None = None
    done: tuple[Take, ...] = ()
    error: str | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")
