"""All that the server and its ranks say to each other. Each rank answers a Task with one Answer, or with Broken."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, SkipValidation

from h3.changes import Edit, Extend, Upscale
from h3.config.settings import Settings
from h3.events import Progress
from h3.record import Record
from h3.request import Request
from h3.story import Story


class RankMessage(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class StartTask(RankMessage):
    model: str
    device: str | None
    settings: Settings


class TaskSource(RankMessage):
    """What a change is to take for its source's record and latents, whatever is in that file or beside it."""

    record: Record
    latents: Path | None


class GenerateTask(RankMessage):
    request: SkipValidation[Request | Edit | Extend | Upscale | Story]
    settings: Settings
    files: dict[str, Path]  # where each of clips.KINDS goes
    source: TaskSource | None = None  # None also for a video that has no record


class ExportTask(RankMessage):
    latents: Path
    target: str
    lossless: bool
    settings: Settings


class ExpandTask(RankMessage):
    request: Request
    settings: Settings


class CancelTask(RankMessage):
    """Stops the task in hand, and has no answer of its own."""


class Meeting(RankMessage):
    """Where several ranks find each other. Rank 0 says it as they start, and the server passes it on to all."""

    port: int


class ProgressNews(RankMessage):
    progress: Progress


class PreviewNews(RankMessage):
    jpeg: bytes  # a film strip
    frames: int


class Answer(RankMessage):
    """Bare, it comes from a rank that had no part in the task."""


class Started(Answer):
    card: str
    memory: int | None  # bytes


class Generated(Answer):
    timings: dict[str, float]
    warnings: list[str]
    peak_bytes: int | None
    used: dict[str, Any] = {}  # as in Take


class Expanded(Answer):
    prompt: str
    source: str
    warnings: tuple[str, ...]


class Refused(Answer):
    """The task failed, and the ranks can take another."""

    error: str
    cancelled: bool = False


class Broken(RankMessage):
    """The ranks must be replaced."""

    error: str


Task = StartTask | GenerateTask | ExportTask | ExpandTask
News = ProgressNews | PreviewNews
