"""/v1/videos as SGLang and OpenAI have it, uploads, the model's listing and health."""

from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response

from h3.core.geometry import FPS
from h3.errors import InputError
from h3.request import MAX_REFERENCES
from h3.serve.body_dialects import from_form, from_json, read_wish
from h3.serve.clips import KINDS
from h3.serve.http_refusals import NotFound
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob
from h3.serve.uploads import chunks

_STATUS = {"running": "in_progress", "cancelled": "failed"}  # pollers stop only at completed or failed
_READS = ["GET", "HEAD"]
_AT_ONCE = 8  # bodies being read; they have threads of their own, so that they never hold up a status call


def api_routes(service: Service) -> APIRouter:
    router, readers = APIRouter(), anyio.CapacityLimiter(_AT_ONCE)
    store, limit = service.store, service.options.max_upload_bytes

    @router.api_route("/health", methods=_READS)
    async def health() -> Response:
        state = service.supervisor.health
        status = "ok" if state.ready else "failing" if state.problem else "starting"
        return JSONResponse({"status": status}, 200 if state.ready else 503)

    @router.get("/v1/models")
    def models() -> dict[str, Any]:
        catalogue = service.catalogue
        model = {"id": catalogue.model, "object": "model", "created": 0, "owned_by": "h3"}
        extras = {"presets": catalogue.presets, "preset": catalogue.preset, "loras": list(catalogue.loras())}
        return {"object": "list", "data": [model | extras]}

    @router.post("/v1/files")
    async def upload(request: Request) -> dict[str, Any]:
        def keep(file: UploadFile) -> dict[str, Any]:
            return service.uploads.describe(service.uploads.add(chunks(file.file), file.filename or ""))

        async with request.form(max_files=1) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise InputError("Send a form with the picture, video or sound in the field `file`.")
            return await anyio.to_thread.run_sync(keep, file, limiter=readers)

    @router.post("/v1/videos")
    async def create(request: Request) -> dict[str, Any]:
        def submit(body: Any) -> StoredJob:
            wish = read_wish(from_json(body) if isinstance(body, bytes) else from_form(body, service), service)
            return service.submit(wish.fields, wish.preset, wish.overrides, takes=wish.takes)[0]

        store.check_room(1, service.options.max_queue)
        if request.headers.get("content-type", "").startswith("multipart/"):
            async with request.form(max_files=MAX_REFERENCES, max_part_size=limit) as form:
                job = await anyio.to_thread.run_sync(submit, form.multi_items(), limiter=readers)
        else:
            job = await anyio.to_thread.run_sync(submit, await request.body(), limiter=readers)
        return _video(job, service, request)

    @router.get("/v1/videos")
    def listing(
        request: Request,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
        order: Literal["asc", "desc"] = "desc",
    ) -> Response:
        jobs = store.page(after, limit + 1, newest_first=order == "desc")
        data = [_video(job, service, request) for job in jobs[:limit]]
        ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
        return JSONResponse({"object": "list", "data": data, "has_more": len(jobs) > limit, **ends})

    @router.get("/v1/videos/{job_id}")
    async def retrieve(job_id: str, request: Request) -> Response:
        return JSONResponse(_video(store.get(job_id), service, request))

    @router.delete("/v1/videos/{job_id}")
    def delete(job_id: str, request: Request) -> dict[str, Any]:
        video = _video(store.get(job_id), service, request)
        service.delete(job_id)
        return video | {"object": "video.deleted", "status": "deleted", "deleted": True, "url": None}

    @router.post("/v1/videos/{job_id}/cancel")
    def cancel(job_id: str, request: Request) -> dict[str, Any]:
        store.end(job_id, "cancelled")
        return _video(store.get(job_id), service, request)

    @router.api_route("/v1/videos/{job_id}/content", methods=_READS)
    def content(job_id: str, variant: str = "video", take: Annotated[int, Query(ge=0)] = 0) -> Response:
        job = store.get(job_id)
        if variant.isdecimal() and len(variant) < 4:
            variant, take = "video", int(variant)
        if variant not in KINDS:
            raise InputError(f"variant: expected a take's number or one of {', '.join(KINDS)}, not {variant!r:.40}.")
        if take >= len(job.done):
            coming = job.active and take < job.order.takes
            raise NotFound(f"{job.id} is not finished yet." if coming else f"{job.id} has no take {take}.")
        if not (path := service.clips.file(job.id, take, variant)).is_file():
            raise NotFound(f"The file of {job.id} has been removed from the server's disk.")
        cache = {"Cache-Control": "private, max-age=3600"}
        return FileResponse(path, headers=cache, filename=f"{job.id}-{path.name}", content_disposition_type="inline")

    @router.api_route("/v1/{route:path}", methods=[*_READS, "POST", "PUT", "PATCH", "DELETE"])
    async def unknown(route: str, request: Request) -> Response:
        """Gradio is mounted at the root, and would answer these with a bare "Not Found"."""
        if route.endswith("/"):
            return RedirectResponse(request.url.replace(path=request.url.path.rstrip("/")))
        raise NotFound(f"This server has no route {request.method} /v1/{route:.200}.")

    return router


def _video(job: StoredJob, service: Service, request: Request) -> dict[str, Any]:
    order, live, done = job.order, service.supervisor.live, job.done
    share = live.share if live and (live.job_id, live.take) == (job.id, len(done)) else 0
    error = {"failed": job.error, "cancelled": "The job was cancelled."}.get(job.state)
    peak = max((take.peak_bytes or 0 for take in done), default=0)
    return {
        "id": job.id,
        "object": "video",
        "model": order.model,
        "status": _STATUS.get(job.state, job.state),
        "progress": 100 if job.state == "completed" else min(99, int(100 * (len(done) + share) / order.takes)),
        "created_at": int(job.created),
        "completed_at": job.ended and int(job.ended),
        "size": f"{order.width}x{order.height}",
        "seconds": f"{order.frames / FPS:.3f}".rstrip("0").rstrip("."),
        "url": f"{request.base_url}v1/videos/{job.id}/content" if done else None,
        "file_path": str(service.clips.file(job.id, 0)) if done else None,
        "error": error and {"code": job.state, "message": error},
        "inference_time_s": round(sum(take.seconds for take in done), 3) if done else None,
        "peak_memory_mb": round(peak / 2**20, 1) if peak else None,
        "prompt": order.request["prompt"],
        "seed": order.request["seed"],
        "n": order.takes,
        "preset": order.preset,
        "warnings": done[-1].warnings if done else order.warnings,
    }
