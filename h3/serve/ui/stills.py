"""Small pictures for the page's time lines and takes."""

import io
from typing import Annotated

from fastapi import APIRouter, Query
from PIL import Image
from starlette.responses import Response

from h3.core.geometry import FPS
from h3.media import open_footage
from h3.media.files import blame
from h3.media.picture import read_picture
from h3.media.probe import probe
from h3.serve.overviews import thumbnails
from h3.serve.service import Service

_SIDE = 160  # pixels


def still_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/studio")

    @router.get("/face")
    def of_upload(upload: Annotated[str, Query(alias="id")]) -> Response:
        if probe(path := service.uploads.path(upload)).kind == "picture":
            return _jpeg(read_picture(path, lambda _: None))
        return _jpeg(Image.fromarray(next(open_footage(path).read(count=1))[0]))

    @router.get("/still/{job_id}")
    def of_take(job_id: str, take: int, at: Annotated[float, Query(ge=0, le=3600)]) -> Response:
        job = service.store.get(job_id)
        video, frame = service.clips.file(job.id, job.take(take).number), min(int(at * FPS), job.order.frames - 1)
        with blame(video.name):
            (pixels,) = thumbnails(video, [frame], job.order.width / job.order.height)
        return _jpeg(Image.fromarray(pixels))

    return router


def _jpeg(picture: Image.Image) -> Response:
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(jpeg := io.BytesIO(), "JPEG")
    return Response(jpeg.getvalue(), media_type="image/jpeg")
