"""/v1/videos as SGLang and OpenAI have it, uploads, the model's listing and health."""

import re
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response

from h3.errors import InputError
from h3.request import MAX_REFERENCES
from h3.serve.body_dialects import from_form, from_json, read_wish
from h3.serve.clips import KINDS
from h3.serve.http_refusals import NotFound
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob
from h3.serve.titles import download_name
from h3.serve.uploads import chunks
from h3.serve.video_replies import video_reply

_READS = ["GET", "HEAD"]
_AT_ONCE = 8  # bodies being read; they have threads of their own, so that they never hold up a status call


def api_routes(service: Service) -> APIRouter:
    router, readers = APIRouter(), anyio.CapacityLimiter(_AT_ONCE)
    store, limit = service.store, service.options.max_upload_bytes

    def reply(job: StoredJob, request: Request) -> dict[str, Any]:
        return video_reply(job, service, request.base_url)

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
        return reply(job, request)

    @router.get("/v1/videos")
    def listing(
        request: Request,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
        order: Literal["asc", "desc"] = "desc",
        search: str | None = None,
        seed: int | None = None,
        favourites: bool = False,
        cancelled: bool = False,
    ) -> Response:
        paging: dict[str, Any] = {"after": after, "limit": limit + 1, "newest_first": order == "desc"}
        if search is None and seed is None and not favourites:
            data = [reply(job, request) for job in store.page(**paging)]
        else:
            found = store.search(search or "", seed=seed, favourites=favourites, cancelled=cancelled, **paging)
            data = [reply(each.job, request) | {"matches": [take.number for take in each.takes]} for each in found]
        data, more = data[:limit], len(data) > limit
        ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
        return JSONResponse({"object": "list", "data": data, "has_more": more, **ends})

    @router.get("/v1/videos/{job_id}")
    async def retrieve(job_id: str, request: Request) -> Response:
        return JSONResponse(reply(store.get(job_id), request))

    @router.delete("/v1/videos/{job_id}")
    def delete(job_id: str, request: Request) -> dict[str, Any]:
        take = _named_take(request)
        before, left = reply(store.get(job_id), request), service.delete(job_id, take)
        if left.state != "deleted":
            return reply(left, request)
        gone: dict[str, Any] = {"url": None, "urls": None, "file_paths": None, "num_outputs": None, "takes": []}
        return before | gone | {"object": "video.deleted", "status": "deleted", "deleted": True}

    @router.post("/v1/videos/{job_id}/cancel")
    def cancel(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.cancel(job_id, _named_take(request)), request)

    @router.post("/v1/videos/{job_id}/requeue")
    def requeue(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.requeue(job_id, _named_take(request)), request)

    @router.put("/v1/videos/{job_id}/favourite")
    @router.delete("/v1/videos/{job_id}/favourite")
    def favourite(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.favour(job_id, _named_take(request) or 0, request.method == "PUT"), request)

    @router.api_route("/v1/videos/{job_id}/content", methods=_READS)
    def content(
        job_id: str, request: Request, variant: str = "video", take: Annotated[int | None, Query(ge=0)] = None
    ) -> Response:
        job = store.get(job_id)
        if variant.isdecimal() and len(variant) < 4:
            variant, take = "video", int(variant)
        if variant not in KINDS:
            raise InputError(f"variant: expected a take's number or one of {', '.join(KINDS)}, not {variant!r:.40}.")
        if take is None:
            take = min([each.number for each in job.done] or job.unmade, default=0)
        seed = job.take(take).seed
        if not (path := service.clips.file(job.id, take, variant)).is_file():
            raise NotFound(f"The file of {job.id} has been removed from the server's disk.")
        name = download_name(job.order.request["prompt"], seed, variant)
        file = FileResponse(path, filename=name, content_disposition_type="inline", stat_result=path.stat())
        tag = file.headers["etag"]
        return Response(status_code=304, headers={"ETag": tag}) if request.headers.get("if-none-match") == tag else file

    @router.api_route("/v1/{route:path}", methods=[*_READS, "POST", "PUT", "PATCH", "DELETE"])
    async def unknown(route: str, request: Request) -> Response:
        """Gradio is mounted at the root, and would answer these with a bare "Not Found"."""
        if route.endswith("/"):
            return RedirectResponse(request.url.replace(path=request.url.path.rstrip("/")))
        raise NotFound(f"This server has no route {request.method} /v1/{route:.200}.")

    return router


def _named_take(request: Request) -> int | None:
    """None stands for the whole job. So a slip such as `?take=` or `?takes=1` is refused, and not passed over."""
    match request.query_params.multi_items():
        case [("take" | "variant", number)] if re.fullmatch("[0-9]{1,3}", number):
            return int(number)
        case given if any(name.lower().startswith(("take", "variant")) for name, _ in given):
            raise InputError(f"Name one take as take=N, or none for the whole job, not {request.url.query!r:.80}.")
    return None
