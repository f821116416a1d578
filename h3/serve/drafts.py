"""From a client's fields to an order that is checked in full. Nothing is queued here, so each call is a dry run."""

from dataclasses import replace
from typing import Any

from h3.bodies import Resolve
from h3.changes import Edit, Upscale
from h3.config.settings import Settings
from h3.errors import InputError
from h3.request import draw_seed
from h3.serve.catalogue import CHANGES, Catalogue
from h3.serve.change_sources import ChangeSources
from h3.serve.client_uris import Sources
from h3.serve.order_outlines import Outline, Outliner
from h3.serve.plan_cache import PlanCache
from h3.serve.serve_options import MAX_TAKES
from h3.serve.store import Store
from h3.serve.stored_job import JobKind, StoredOrder, TakeId
from h3.story import Story


class Drafts:
    """Fields are those of the order's type in Python, with a `uri` for each file and a name for each LoRA."""

    def __init__(
        self, catalogue: Catalogue, planner: PlanCache, store: Store, uris: Sources, sources: ChangeSources
    ) -> None:
        self._catalogue, self._planner, self._store = catalogue, planner, store
        self._uris, self._sources = uris, sources

    def generate(
        self, fields: dict[str, Any], preset: str | None, overrides: dict[str, Any] | None = None, *, takes: int = 1
    ) -> StoredOrder:
        request, settings = self._catalogue.request(_seeded(fields)), self._catalogue.settings(preset, overrides)
        outline = self._outliner(settings).generate(request)
        return replace(self._stored("generate", outline, preset, settings, takes), overrides=overrides or {})

    def change(
        self, kind: JobKind, source: TakeId | str, fields: dict[str, Any], preset: str | None = None, *, takes: int = 1
    ) -> StoredOrder:
        """An "edit", "extend" or "upscale" of a finished take, or of the upload with that URI."""
        if "source" in fields:
            raise InputError("Unknown field 'source'. Name the clip in the route, or send it as `video`.")
        if fields.get("upscaler", "auto") not in ("auto", "pixels"):
            raise InputError("upscaler: expected auto or pixels. A file is for the server's --upscaler.")
        settings = self._catalogue.settings(preset)
        change = self._catalogue.order(CHANGES[kind], fields, self._uris.resolve)
        opened = self._sources.open(source, extending=kind == "extend")
        take = opened.facts
        if change.seed is None:
            inherited = take.record.request.get("seed") if take.record and isinstance(change, Upscale) else None
            change = change.replace(seed=_seeded({"seed": inherited})["seed"])
        if isinstance(change, Edit) and not take.has_sound and change.keep is None:
            change = change.replace(keep="sound")  # a rank takes any video that has a record to have sound
        outline = self._outliner(settings).change(change, take)
        order = self._stored(kind, outline, preset, settings, takes)
        details = {"fields": self._catalogue.fields(change)} | ({"video": source} if isinstance(source, str) else {})
        return replace(
            order,
            made_from=source if isinstance(source, TakeId) else None,
            warnings=opened.warnings + order.warnings,
            details=order.details | details,
        )

    def story(self, fields: dict[str, Any], preset: str | None = None, *, takes: int = 1) -> StoredOrder:
        """Take k has the story's seed + k. A later story with the same seed and preset reuses unchanged shots."""
        return self._story(self.read_story(_seeded(fields)), preset, self._catalogue.settings(preset), takes)

    def reshoot(self, film: TakeId, shot: Any, seed: Any = None, *, takes: int = 1) -> StoredOrder:
        """The film with another seed for one shot, counted from 1. The takes differ in that shot's seed alone."""
        old = self._store.get(film.job_id).order
        fields = self.story_of(film)
        if type(shot) is not int or not 1 <= shot <= len(fields["shots"]):
            raise InputError(f"shot: expected a number from 1 to {len(fields['shots'])}, not {shot!r:.40}.")
        fields["shots"][shot - 1] |= _seeded({"seed": seed})
        story = self.read_story(fields)
        order = self._story(story, old.preset, self._catalogue.settings_of(old), takes, story.shots[shot - 1].seed)
        return replace(order, made_from=film, details=order.details | {"shot": shot})

    def story_of(self, film: TakeId) -> dict[str, Any]:
        """The fields of the story that makes this take, finished or not."""
        job = self._store.get(film.job_id)
        if job.order.kind != "story":
            raise InputError(f"{job.id} is not a story.")
        job.check(film.take)
        return job.order.fields_of(film.take)

    def read_story(self, fields: dict[str, Any], resolve: Resolve | None = None) -> Story:
        """Checked as in Python, but not yet planned."""
        if fields.get("folder") is not None:
            raise InputError("folder: the server keeps a story's windows in a folder of its own.")
        try:
            return self._catalogue.order(Story, fields, resolve or self._uris.resolve)
        except InputError as error:
            error.args = (str(error).replace("shots: Shot", "Shot"),)
            raise

    def _story(
        self, story: Story, preset: str | None, settings: Settings, takes: int, seed: int | None = None
    ) -> StoredOrder:
        outline = self._outliner(settings).story(story)
        if seed is not None:
            outline = replace(outline, request=outline.request.replace(seed=seed))
        order = self._stored("story", outline, preset, settings, takes)
        return replace(order, details=order.details | {"fields": self._catalogue.fields(story)})

    def _outliner(self, settings: Settings) -> Outliner:
        return Outliner(self._catalogue, self._planner, settings)

    def _stored(
        self, kind: JobKind, outline: Outline, preset: str | None, settings: Settings, takes: int
    ) -> StoredOrder:
        catalogue, request = self._catalogue, outline.request
        check_takes(takes)
        request.replace(seed=(request.seed or 0) + takes - 1)  # the last take's seed must be valid too
        return StoredOrder(
            request=catalogue.fields(request),
            preset=preset or catalogue.preset,
            overrides={},
            takes=takes,
            model=catalogue.model,
            width=outline.size.width,
            height=outline.size.height,
            frames=outline.frames,
            rows=max(plan.facts["rows"] for plan in outline.plans),
            steps=outline.steps,
            warnings=outline.warnings,
            settings=catalogue.to_store(settings),
            weights=catalogue.weights,
            kind=kind,
            details={"used": outline.used, "expected_seconds": outline.expected_seconds},
        )


def check_takes(takes: Any) -> int:
    if type(takes) is not int or not 1 <= takes <= MAX_TAKES:
        raise InputError(f"n: expected 1 to {MAX_TAKES}, not {takes!r:.40}.")
    return takes


def _seeded(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"seed": draw_seed()} if fields.get("seed") is None else fields
