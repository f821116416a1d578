"""The routes that give a finished take's files: as they were made, in other formats, and for a time line."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, Request
from starlette.responses import FileResponse, JSONResponse, Response

from h3.errors import InputError
from h3.serve.clips import KINDS
from h3.serve.http_refusals import NotFound
from h3.serve.named_takes import chosen_take, first_take
from h3.serve.service import Service
from h3.serve.stored_job import TakeId
from h3.serve.take_exports import Export
from h3.serve.titles import download_name

_STRIP = "spritesheet"  # OpenAI's name for it
_LOOK_SECONDS = 0.1


def take_routes(service: Service) -> APIRouter:
    router, store = APIRouter(), service.store

    @router.api_route("/v1/videos/{job_id}/content", methods=["GET", "HEAD"])
    def content(
        job_id: str, request: Request, variant: str = "video", take: Annotated[int | None, Query(ge=0)] = None
    ) -> Response:
        job = store.get(job_id)
        if variant.isdecimal() and len(variant) < 4:
            variant, take = "video", int(variant)
        if variant not in (variants := (*KINDS, _STRIP)):
            raise InputError(f"variant: expected a take's number or one of {', '.join(variants)}, not {variant!r:.40}.")
        take = first_take(job) if take is None else take
        name = download_name(job.order.request["prompt"], job.take(take).seed, variant.replace(_STRIP, "thumbnail"))
        if not (path := service.clips.file(job.id, take, variant.replace(_STRIP, "video"))).is_file():
            raise NotFound(f"The file of {job.id} has been removed from the server's disk.")
        if variant == _STRIP:
            path = service.overviews.strip(job, take, path)
        file = FileResponse(path, filename=name, content_disposition_type="inline", stat_result=path.stat())
        tag = file.headers["etag"]
        return Response(status_code=304, headers={"ETag": tag}) if request.headers.get("if-none-match") == tag else file

    @router.get("/v1/videos/{job_id}/timeline")
    def timeline(job_id: str, request: Request) -> dict[str, Any]:
        take = chosen_take(job := store.get(job_id), request)
        strip = f"{request.base_url}v1/videos/{job.id}/content?variant={_STRIP}&take={take.take}"
        return {"object": "video.timeline", "strip": strip} | service.timeline(take)

    @router.api_route("/v1/videos/{job_id}/export", methods=["GET", "POST"])
    async def export(
        job_id: str, request: Request, format: str, lossless: bool = False, quick: bool = False
    ) -> Response:
        """A POST starts it and says how far it is. A GET waits for the file, and holds no thread meanwhile."""

        def start() -> tuple[Export, Path]:
            take: TakeId = chosen_take(job := store.get(job_id), request)
            name = Path(download_name(job.order.request["prompt"], job.take(take.take).seed))
            return service.export(take, format, lossless=lossless, quick=quick), name

        made, name = await anyio.to_thread.run_sync(start)
        if request.method == "POST":
            status, url = made.status, str(request.url)
            reply = {"object": "video.export", "status": status, "from_latents": made.from_latents, "url": url}
            progress = 100 if status == "completed" else min(99, int(100 * made.share))
            error = made.error and {"code": "failed", "message": str(made.error)}
            return JSONResponse(reply | {"progress": progress, "error": error})
        if made.error:  # an earlier try's
            made, name = await anyio.to_thread.run_sync(start)
        while made.active:
            if await request.is_disconnected():
                return Response(status_code=204)
            await asyncio.sleep(_LOOK_SECONDS)
        if made.error:
            raise made.error
        return FileResponse(made.file, filename=name.with_suffix(made.file.suffix).name)

    @router.get("/v1/latents")
    def latents() -> dict[str, Any]:
        return {"object": "latents", **service.latents.report()}

    return router
