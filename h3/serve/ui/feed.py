"""What an open page asks for again and again: the workers, the running take, the queue and the gallery."""

import secrets
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import JSONResponse, Response

from h3.core.geometry import FPS
from h3.serve.http_refusals import NotFound
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob, TakeId
from h3.serve.titles import title
from h3.serve.ui.gallery import Shelf, gallery_page, kind_of
from h3.serve.ui.tool_form import ToolForm


def feed_routes(service: Service) -> APIRouter:
    router, store, boot = APIRouter(prefix="/studio"), service.store, secrets.token_hex(4)

    @router.get("/state")
    def state(known: str = "") -> Response:
        """The queue is sent only if a job has changed since the revision `known`."""
        health, live, revision = service.supervisor.health, service.supervisor.live, f"{boot}-{store.revision}"
        news: dict[str, Any] = {"revision": revision, "model": service.catalogue.model, "health": vars(health)}
        news["latents"] = service.latents.report()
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
            news["queue"] = [_entry(job) for job in store.active()]
        return _fresh(news)

    @router.get("/jobs/{job_id}")
    def one_job(job_id: str, take: int = 0) -> Response:
        """With what the player needs: the take that it was made from, if that is still there, and the tools' values."""
        if not (job := store.find(job_id)) or job.state == "deleted":
            return _fresh({"job": None})
        origin, source = job.order.made_from, None
        if origin and (found := store.find(origin.job_id)):
            seeds = [str(made.seed) for made in found.done if made.number == origin.take]
            source = {"id": found.id, "take": origin.take, "seed": seeds[0]} if seeds else None
        tools = asdict(ToolForm.blank(service, TakeId(job.id, take)))
        return _fresh({"job": _entry(job), "source": source, "tools": tools})

    @router.get("/gallery")
    def gallery(
        words: str = "",
        shelf: Shelf = "clips",
        before: float = float("inf"),
        limit: Annotated[int, Query(ge=1, le=100_000)] = 40,
    ) -> Response:
        return _fresh(gallery_page(store, words, shelf, before, limit))

    @router.get("/preview/{job_id}")
    async def preview(job_id: str) -> Response:
        live = service.supervisor.live
        if not live or live.job_id != job_id or not live.preview:
            raise NotFound("That job has no preview now.")
        headers = {"X-Frames": str(live.preview_frames), "Cache-Control": "no-store"}
        return Response(live.preview, headers=headers, media_type="image/jpeg")

    return router


def _fresh(news: dict[str, Any]) -> Response:
    return JSONResponse(news, headers={"Cache-Control": "no-store"})


def _entry(job: StoredJob) -> dict[str, Any]:
    """Seeds are text, because a browser's numbers end at 2**53."""
    order = job.order
    return {
        "id": job.id,
        "state": job.state,
        "kind": kind_of(order),
        "derived": order.made_from is not None,
        "used": order.details.get("used"),
        "created": job.created,
        "title": title(order.request["prompt"]),
        "width": order.width,
        "height": order.height,
        "seconds": order.frames / FPS,
        "preset": order.preset,
        "steps": order.steps,
        "sampler": order.request.get("sampler"),
        "seed": str(order.request["seed"]),
        "takes": order.takes,
        "unmade": job.unmade,
        "cancelled_takes": sorted(job.cancelled_takes),
        "done": [
            {"take": take.number} | {name: getattr(take, name) for name in ("seconds", "warnings", "favourite", "used")}
            for take in job.done
        ],
        "error": job.error,
    }
