"""The API and the studio as one web application, and the server that runs it."""

import errno
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from importlib import import_module
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp

from h3.errors import H3Error, InputError
from h3.serve.api import api_routes
from h3.serve.gradio_limits import GradioLimits
from h3.serve.guard import Guard
from h3.serve.http_refusals import DiskFull, error_reply, refuse
from h3.serve.login import login_routes
from h3.serve.serve_options import ServeOptions
from h3.serve.service import Service

log = logging.getLogger(__name__)


def build_api(service: Service, **more: Any) -> FastAPI:
    handlers: dict[Any, Any] = dict.fromkeys(
        (H3Error, RequestValidationError, HTTPException, OSError, ClientDisconnect, Exception), _explain
    )
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(openapi_url=None, exception_handlers=handlers, **more)
    app.include_router(login_routes(service.options.api_key))
    app.include_router(api_routes(service))
    return app


def guarded(app: FastAPI, options: ServeOptions) -> ASGIApp:
    return Guard(GradioLimits(app), options)


def run(options: ServeOptions) -> None:
    """Serve until interrupted. Raises InputError if the options keep the server or its ranks from starting."""
    causes: list[str] = []

    def give_up(cause: str) -> None:
        causes.append(cause)
        server.should_exit = True

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.working(give_up):
            yield

    with _listen(options) as listener, closing(Service(options)) as service:
        _import_gradio(options)
        from h3.serve.ui import mount_studio

        app = guarded(mount_studio(build_api(service, lifespan=lifespan), service), options)
        # Open tabs hold streams that never end by themselves.
        config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        host, port = listener.getsockname()[:2]
        log.info("The studio is at http://%s:%d", f"[{host}]" if ":" in host else host, port)
        with suppress(KeyboardInterrupt):
            server.run([listener])
    if causes:
        raise InputError(f"The workers cannot start: {causes[0]}")


def _import_gradio(options: ServeOptions) -> None:
    # Gradio reads these when it is imported. Its usual folder is shared with other apps, and it serves all of it.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ["GRADIO_TEMP_DIR"] = str(options.cache / "gradio")
    # It also builds an HTTP client, which the studio never uses, and which raises for a proxy that it cannot speak to.
    proxies = {name: os.environ.pop(name) for name in list(os.environ) if name.lower().endswith("_proxy")}
    try:
        import_module("gradio")
    finally:
        os.environ.update(proxies)


def _listen(options: ServeOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"Cannot listen on {options.host}, port {options.port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; else replies lag 40 ms
    return listener


async def _explain(_: object, error: Exception) -> Response:
    match error:
        case InputError():
            return refuse(error)
        case RequestValidationError():
            problem = error.errors()[0]
            return refuse(InputError(f"{problem['loc'][-1]}: {problem['msg'].removeprefix('Input ')}."))
        case HTTPException():
            return error_reply(error.status_code, "invalid_request", error.detail)
        case ClientDisconnect():
            return refuse(InputError("The connection closed before the request was whole."))
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return refuse(DiskFull())
        case H3Error() | OSError():
            log.error("A request failed: %s", error)
            return error_reply(500, "server_error", getattr(error, "strerror", None) or str(error))
    return error_reply(500, "server_error", "The server failed. Its log says why.")  # Starlette goes on to log it
