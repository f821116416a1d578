"""The routes of stories: make one, make one shot again, and open and save a story's file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from h3.bodies import map_media
from h3.errors import InputError
from h3.request_media import listed
from h3.serve.body_dialects import read_options
from h3.serve.drafts import check_takes
from h3.serve.named_takes import chosen_take
from h3.serve.order_outlines import shot_spans
from h3.serve.posted_bodies import PostedBodies
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder
from h3.serve.story_files import FILE_NAME, read_story_file, story_file, write_story_zip
from h3.serve.uploads import chunks


def story_download(service: Service, fields: dict[str, Any], kind: str) -> Response:
    """A story's checked fields as "toml", or as a "zip" of that and its media."""
    name = {"Content-Disposition": f'attachment; filename="{Path(FILE_NAME).stem}.{kind}"'}
    if kind == "toml":
        return Response(story_file(fields)[0], headers=name, media_type="application/toml")
    file = tempfile.TemporaryFile(dir=service.options.cache)  # noqa: SIM115 (`content` closes it)
    write_story_zip(fields, service.uploads, file)

    def content() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from chunks(file)

    return StreamingResponse(content(), headers=name, media_type="application/zip")


def story_routes(bodies: PostedBodies) -> APIRouter:
    router, service = APIRouter(), bodies.service
    drafts, uploads = service.drafts, service.uploads

    def unpacked(fields: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """With a `story` and its `media`, the other fields are laid over the file's."""
        if (content := fields.pop("story", None)) is None:
            return fields, []
        if not isinstance(content, str | bytes):
            raise InputError("story: expected the text of a story's TOML. As JSON, its fields are the body's own.")
        media = [uploads.uri(service.sources.resolve(uri)) for uri in listed(fields.pop("media", None))]
        told, missing = read_story_file(content, media)
        return told | fields, missing

    def complete(body: dict[str, Any]) -> tuple[dict[str, Any], str | None, int]:
        fields, preset, takes = read_options(body, service)
        fields, missing = unpacked(fields)
        if missing and not service.options.media_dir:
            raise InputError(f"The story names {missing[0]!r:.130}. Send that file with it, as `media`.")
        return fields, preset, takes

    @router.post("/v1/stories")
    async def create(request: Request) -> dict[str, Any]:
        def draft(body: dict[str, Any]) -> StoredOrder:
            fields, preset, takes = complete(body)
            return drafts.story(fields, preset, takes=takes)

        return await bodies.order(request, draft)

    @router.post("/v1/videos/{job_id}/reshoot")
    async def reshoot(job_id: str, request: Request) -> dict[str, Any]:
        def draft(fields: dict[str, Any]) -> StoredOrder:
            film = chosen_take(service.store.get(job_id), request, fields)
            if unknown := sorted(fields.keys() - {"shot", "seed", "n"}):
                raise InputError(f"Unknown field {unknown[0]!r:.80}. To change more than a seed, post the story again.")
            return drafts.reshoot(film, fields.get("shot"), fields.get("seed"), takes=check_takes(fields.get("n", 1)))

        return await bodies.order(request, draft)

    @router.post("/v1/stories/open")
    async def open_file(request: Request) -> dict[str, Any]:
        def opened(body: dict[str, Any]) -> dict[str, Any]:
            fields, missing = unpacked(body)
            absent = {uploads.absent / str(number): name for number, name in enumerate(missing)}
            paths, names = {name: path for path, name in absent.items()}, {uploads.uri(p): n for p, n in absent.items()}
            story = drafts.read_story(fields, lambda uri: paths.get(str(uri)) or service.sources.resolve(uri))
            told = map_media(service.catalogue.fields(story), lambda uri: names.get(uri, uri))
            return {"object": "story", "story": told, "missing": missing}

        return await bodies.read(request, opened)

    @router.post("/v1/stories/save")
    async def save_file(request: Request, format: Literal["zip", "toml"] = "zip") -> Response:
        def checked(body: dict[str, Any]) -> Response:
            return story_download(service, service.catalogue.fields(drafts.read_story(complete(body)[0])), format)

        return await bodies.read(request, checked)

    @router.get("/v1/videos/{job_id}/story")
    def story_of_film(job_id: str, request: Request, format: Literal["json", "zip", "toml"] = "json") -> Response:
        fields = drafts.story_of(chosen_take(service.store.get(job_id), request))
        if format != "json":
            return story_download(service, fields, format)
        shots = shot_spans(drafts.read_story(fields | {"loras": []}), service.catalogue.geometry)
        return JSONResponse({"object": "story", "story": fields, "shots": shots})

    return router
