"""/v1/videos as SGLang and OpenAI have it, uploads, the model's listing and health."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from starlette.datastructures import UploadFile
from starlette.responses import JSONResponse, RedirectResponse, Response

from h3.errors import InputError
from h3.serve.body_dialects import read_wish
from h3.serve.change_api import change_routes
from h3.serve.http_refusals import NotFound
from h3.serve.named_takes import named_take
from h3.serve.posted_bodies import PostedBodies
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob, StoredOrder
from h3.serve.story_api import story_routes
from h3.serve.take_api import take_routes
from h3.serve.uploads import chunks
from h3.serve.video_replies import video_reply

_READS = ["GET", "HEAD"]


def api_routes(service: Service) -> APIRouter:
    router, bodies, store = APIRouter(), PostedBodies.of(service), service.store
    for routes in (change_routes(bodies), story_routes(bodies), take_routes(service)):
        router.include_router(routes)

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
            return await bodies.run(lambda: keep(file))

    @router.post("/v1/videos")
    async def create(request: Request) -> dict[str, Any]:
        def draft(body: dict[str, Any]) -> StoredOrder:
            wish = read_wish(body, service)
            return service.drafts.generate(wish.fields, wish.preset, wish.overrides, takes=wish.takes)

        return await bodies.order(request, draft)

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
        take = named_take(request)
        before, left = reply(store.get(job_id), request), service.delete(job_id, take)
        if left.state != "deleted":
            return reply(left, request)
        gone: dict[str, Any] = {"url": None, "urls": None, "file_paths": None, "num_outputs": None, "takes": []}
        return before | gone | {"object": "video.deleted", "status": "deleted", "deleted": True}

    @router.post("/v1/videos/{job_id}/cancel")
    def cancel(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.cancel(job_id, named_take(request)), request)

    @router.post("/v1/videos/{job_id}/requeue")
    def requeue(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.requeue(job_id, named_take(request)), request)

    @router.put("/v1/videos/{job_id}/favourite")
    @router.delete("/v1/videos/{job_id}/favourite")
    def favourite(job_id: str, request: Request) -> dict[str, Any]:
        return reply(service.favour(job_id, named_take(request) or 0, request.method == "PUT"), request)

    @router.api_route("/v1/{route:path}", methods=[*_READS, "POST", "PUT", "PATCH", "DELETE"])
    async def unknown(route: str, request: Request) -> Response:
        """Gradio is mounted at the root, and would answer these with a bare "Not Found"."""
        if route.endswith("/"):
            return RedirectResponse(request.url.replace(path=request.url.path.rstrip("/")))
        raise NotFound(f"This server has no route {request.method} /v1/{route:.200}.")

    return router
