"""Reading what a client posts, as JSON or as a form, and queueing the order that it amounts to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import UploadFile

from h3.errors import InputError
from h3.serve.body_dialects import from_form, from_json
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder
from h3.serve.video_replies import plan_reply, video_reply

_AT_ONCE = 8  # bodies being read; they have threads of their own, so that they never hold up a status call
_MOST_FILES = 200  # in one form
_STORY_BYTES = 2**20

Result = TypeVar("Result")


@dataclass(frozen=True)
class PostedBodies:
    service: Service
    readers: anyio.CapacityLimiter

    @classmethod
    def of(cls, service: Service) -> "PostedBodies":
        return cls(service, anyio.CapacityLimiter(_AT_ONCE))

    async def read(self, request: Request, use: Callable[[dict[str, Any]], Result]) -> Result:
        """`use(fields)`, on a thread. A form's files become uploads; a story's file becomes the field `story`."""
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind.startswith("multipart/"):
            async with request.form(max_files=_MOST_FILES, max_part_size=self.service.options.max_upload_bytes) as form:
                return await self.run(lambda: use(self._form(form.multi_items())))
        body = await request.body()
        return await self.run(lambda: use({"story": body} if kind.endswith("/toml") else from_json(body or b"{}")))

    async def order(self, request: Request, draft: Callable[[dict[str, Any]], StoredOrder]) -> dict[str, Any]:
        """Queue `draft(fields)`; or with `dry_run`, in the query or the body, only say what it would be."""

        def place(fields: dict[str, Any]) -> dict[str, Any]:
            if _truth(fields.pop("dry_run", None)) or dry:
                return plan_reply(draft(fields))
            service.store.check_room(1, service.options.max_queue)
            return video_reply(service.enqueue(draft(fields)), service, request.base_url)

        service, dry = self.service, _truth(request.query_params.get("dry_run"))
        return await self.read(request, place)

    async def run(self, work: Callable[[], Result]) -> Result:
        return await anyio.to_thread.run_sync(work, limiter=self.readers)

    def _form(self, items: list[tuple[str, str | UploadFile]]) -> dict[str, Any]:
        fields = from_form([item for item in items if item[0] != "story"], self.service)
        for story in (given for name, given in items if name == "story"):
            if "story" in fields:
                raise InputError("The form gives 'story' twice.")
            fields["story"] = story.file.read(_STORY_BYTES + 1) if isinstance(story, UploadFile) else story
            if len(fields["story"]) > _STORY_BYTES:
                raise InputError("story: expected a story's TOML, of at most 1 MB.")
        return fields


def _truth(given: Any) -> bool:
    try:
        return given is not None and TypeAdapter(bool).validate_python(given)
    except ValidationError:
        raise InputError(f"dry_run: expected true or false, not {given!r:.40}.") from None
