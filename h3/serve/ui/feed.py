"""What an open page polls: the workers, the running take, the queue and the gallery."""

import re
import secrets
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import JSONResponse, Response

from h3.core.geometry import FPS
from h3.prompt import is_structured, parse
from h3.serve.http_refusals import NotFound
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob

_TITLE = 300  # characters
_LEAD_IN = re.compile(r"^The shot (begins from|draws on) [^.]*\. (?=\S)")  # Expand's, before the user's words


def feed_routes(service: Service) -> APIRouter:
    router, store, supervisor = APIRouter(prefix="/studio"), service.store, service.supervisor
    boot, title = secrets.token_hex(4), lru_cache(256)(_title)

    def entry(job: StoredJob) -> dict[str, Any]:
        order = job.order
        return {
            "id": job.id,
            "state": job.state,
            "title": title(order.request["prompt"]),
            "width": order.width,
            "height": order.height,
            "seconds": order.frames / FPS,
            "preset": order.preset,
            "steps": order.steps,
            "seed": str(order.request["seed"]),
            "takes": order.takes,
            "done": [{"seed": str(t.seed), "seconds": t.seconds, "warnings": t.warnings} for t in job.done],
            "error": job.error,
        }

    @router.get("/state")
    def state(known: str = "", limit: Annotated[int, Query(ge=1, le=10_000)] = 24) -> Response:
        """The jobs are sent only if they have changed since the revision `known`."""
        health, live, revision = supervisor.health, supervisor.live, f"{boot}-{store.revision}-{limit}"
        news: dict[str, Any] = {"revision": revision, "model": service.catalogue.model, "health": vars(health)}
        if live:
            news["live"] = {
                "id": live.job_id,
                "take": live.take,
                "progress": live.progress and vars(live.progress),
                "share": live.share,
                "seconds_left": live.seconds_left,
                "previews": live.previews,
            }
        if known != revision:
            active, ended = store.active(), store.ended(limit + 1)
            waiting = {job.id for job in active} - {job.id for job in ended}  # one may end between the two reads
            news["queue"] = [entry(job) for job in active if job.id in waiting]
            news |= {"ended": [entry(job) for job in ended[:limit]], "more": len(ended) > limit}
        return JSONResponse(news, headers={"Cache-Control": "no-store"})

    @router.get("/preview/{job_id}")
    async def preview(job_id: str) -> Response:
        live = supervisor.live
        if not live or live.job_id != job_id or not live.preview:
            raise NotFound("That job has no preview now.")
        headers = {"X-Frames": str(live.preview_frames), "Cache-Control": "no-store"}
        return Response(live.preview, headers=headers, media_type="image/jpeg")

    return router


def _title(prompt: str) -> str:
    """Every structured prompt opens alike, so its timeline stands for it."""
    text = (parse(prompt, None).timeline.text or prompt) if is_structured(prompt) else prompt
    return _LEAD_IN.sub("", " ".join(text.split("[Shot 1]", 1)[-1].split()))[:_TITLE]
