"""Gradio on its own fetches any URL that a client names, and has routes that the studio has no use for."""

import json
import re
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from h3.serve.http_refusals import Forbidden, HttpRefusal, NotFound

_PREFIX = "/gradio_api/"
_NEEDED = re.compile(
    r"(info|app_id|upload|upload_progress|cancel|reset|queue/(join|data|status))/?|(call|run|heartbeat)/.*"
    r"|file=(/|[A-Za-z]:[/\\]).*"
)
# Gradio wants a value for every input, and ignores further ones. A client need not know of inputs that came after it.
_BY_POSITION, _NOT_GIVEN = ("call/generate", "run/generate"), [None] * 16
_NO_URLS = "This route fetches no URLs. Upload the file."


class GradioLimits:
    """Raises HttpRefusal, for the Guard around it to answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(_PREFIX):
            return await self._app(scope, receive, send)
        route = scope["path"].removeprefix(_PREFIX)
        if not _NEEDED.fullmatch(route):
            raise NotFound("The studio has no such route.")
        if scope["method"] != "POST" or route == "upload":
            return await self._app(scope, receive, send)

        body = await Request(scope, receive).body()
        try:
            fields = json.loads(body, object_hook=_check_file)
        except HttpRefusal:
            raise
        except (ValueError, RecursionError):
            raise HttpRefusal("The body is not JSON.") from None
        if route in _BY_POSITION and isinstance(fields, dict) and isinstance(fields.get("data"), list):
            body = json.dumps(fields | {"data": fields["data"] + _NOT_GIVEN}).encode()
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)


def _check_file(value: dict[str, Any]) -> dict[str, Any]:
    """Gradio takes any object with a `path` for a file. Its own checks keep local paths to its uploads."""
    if "path" in value and not Path(str(value["path"])).is_absolute():
        raise Forbidden(_NO_URLS)
    return value
