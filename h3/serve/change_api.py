"""The routes that make a new job from a take or an uploaded video, OpenAI's among them."""

import re
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request

from h3.errors import InputError
from h3.serve.body_dialects import read_options
from h3.serve.named_takes import chosen_take
from h3.serve.posted_bodies import PostedBodies
from h3.serve.stored_job import JobKind, StoredOrder, TakeId

REMIX_STRENGTH = 0.5  # OpenAI's clients send only a prompt, so all of the clip is changed by this much

_SAYS_WHAT = {"during", "mask", "keep", "strength"}
# Each route's kind of job, and whether it is one of OpenAI's that need a strength.
_ROUTES: dict[str, tuple[JobKind, bool]] = {
    "{job_id}/edit": ("edit", False),
    "{job_id}/remix": ("edit", True),
    "{job_id}/extend": ("extend", False),
    "{job_id}/upscale": ("upscale", False),
    "edits": ("edit", True),
    "extensions": ("extend", False),
    "upscales": ("upscale", False),
}


def change_routes(bodies: PostedBodies) -> APIRouter:
    router, service = APIRouter(), bodies.service

    def source_of(request: Request, fields: dict[str, Any]) -> TakeId | str:
        if not (job_id := request.path_params.get("job_id")):
            video = fields.pop("video", None)
            video = video.get("id") if isinstance(video, dict) else video
            if not isinstance(video, str):
                raise InputError("video: give a file, a uri, or the id of one of this server's videos.")
            if not re.fullmatch("video_[0-9a-f]+", job_id := video):
                return service.uploads.uri(service.sources.resolve(video))
        return chosen_take(service.store.get(job_id), request, fields)

    def route(kind: JobKind, remixes: bool) -> Callable[..., Any]:
        async def change(request: Request) -> dict[str, Any]:
            def draft(body: dict[str, Any]) -> StoredOrder:
                fields, preset, takes = read_options(body, service)
                if remixes and _SAYS_WHAT.isdisjoint(fields):
                    fields["strength"] = REMIX_STRENGTH
                source = source_of(request, fields)
                return service.drafts.change(kind, source, fields, preset, takes=takes)

            return await bodies.order(request, draft)

        return change

    for path, (kind, remixes) in _ROUTES.items():
        router.post(f"/v1/videos/{path}")(route(kind, remixes))
    return router
