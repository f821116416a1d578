"""Refusals that have an HTTP status of their own. Any other InputError is a 400."""

from starlette.responses import JSONResponse

from h3.errors import InputError


class HttpRefusal(InputError):
    status, code = 400, "invalid_request"


class Unauthorized(HttpRefusal):
    status, code = 401, "invalid_api_key"


class Forbidden(HttpRefusal):
    status, code = 403, "forbidden"


class NotFound(HttpRefusal):
    status, code = 404, "not_found"


class Conflict(HttpRefusal):
    status, code = 409, "conflict"


class TooLarge(HttpRefusal):
    status, code = 413, "too_large"


class QueueFull(HttpRefusal):
    status, code = 429, "queue_full"


class Unavailable(HttpRefusal):
    """Nothing was changed, and the same request may work later."""

    status, code = 503, "unavailable"


class DiskFull(Unavailable):
    status, code = 507, "disk_full"

    def __init__(self) -> None:
        super().__init__("The server's disk is full. Delete some clips, or make room on it.")


def error_reply(status: int, code: str, message: str) -> JSONResponse:
    """`error` is where OpenAI's clients look, and `detail` where SGLang's do."""
    message = message.encode(errors="replace").decode()  # it may quote a client's broken text
    kind = "invalid_request_error" if status < 500 else "server_error"
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "10"}}.get(status)
    return JSONResponse({"error": {"message": message, "type": kind, "code": code}, "detail": message}, status, headers)


def refuse(error: InputError) -> JSONResponse:
    kind = error if isinstance(error, HttpRefusal) else HttpRefusal
    return error_reply(kind.status, kind.code, str(error))
