"""One gate before every route, Gradio's included: who may come in, and with how much."""

import hashlib
import hmac
import re
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from h3.serve.http_refusals import Forbidden, HttpRefusal, TooLarge, Unauthorized, refuse
from h3.serve.serve_options import ServeOptions, is_loopback

COOKIE = "h3_session"

_OPEN = ("/health", "/login", "/logout")
_GRADIOS_CODE = ("/assets/", "/static/")
_FILE_ROUTES = re.compile(
    r"/v1/videos(/edits|/extensions|/upscales|/[^/]+/(edit|remix|extend|upscale))?/*"
    r"|/v1/(files|stories(/open|/save)?)/*|/gradio_api/upload/*"
)
_SMALL_BODY = 2**20  # bytes, for routes that take no files, and for the fields around a file
_OPEN_BODY = 4096
_HEADERS = {
    # Gradio's page needs inline scripts and eval. What matters here is that no other host is allowed.
    "content-security-policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def session_token(key: str) -> str:
    """The cookie's value. It outlives a restart, ends when the key changes, and does not give the key away."""
    return hashlib.scrypt(key.encode(), salt=b"h3 session", n=2**14, r=8, p=1).hex()


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def from_browser(request: HTTPConnection) -> bool:
    """Whether a person will see the reply as a page."""
    return "text/html" in request.headers.get("accept", "")


class Guard:
    def __init__(self, app: ASGIApp, options: ServeOptions) -> None:
        self._app, self._options = app, options
        self._token = session_token(options.api_key) if options.api_key else ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        if self._options.api_key:  # without one, the true Host is what keeps other sites out
            _take_proxys_host(scope)
        request, path = HTTPConnection(scope), scope["path"]
        limit = self._body_limit(path)
        too_large = TooLarge(f"The request is over the limit of {max(1, limit // 2**20)} MB.")
        received, started = 0, False

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        async def stamped(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                # A browser must ask again each time: the file may have been deleted, or the key changed.
                if not path.startswith(_GRADIOS_CODE):
                    headers.setdefault("cache-control", "private, no-cache")
            await send(message)

        try:
            self._check_site(request)
            self._check_key(request)
            if int(request.headers.get("content-length", 0)) > limit:
                raise too_large
            await self._app(scope, counted, stamped)
        except HttpRefusal as refusal:
            wants_page = scope["method"] == "GET" and (scope["path"] == "/" or from_browser(request))
            if not started:
                to_login = wants_page and isinstance(refusal, Unauthorized)
                await (_sign_in_first(scope) if to_login else refuse(refusal))(scope, receive, stamped)

    def _body_limit(self, path: str) -> int:
        if path in _OPEN:
            return _OPEN_BODY
        return self._options.max_upload_bytes + _SMALL_BODY // 2 if _FILE_ROUTES.fullmatch(path) else _SMALL_BODY

    def _check_site(self, request: HTTPConnection) -> None:
        """A page elsewhere can make its visitor's browser call loopback, directly or by pointing its own name there."""
        headers = request.headers
        host = headers.get("host", "")
        if not self._options.api_key and not is_loopback(_host_name(host)):
            raise Forbidden(f"This server answers only as localhost. To reach it as {host!r:.80}, set H3_API_KEY.")
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        if site:
            following_link = headers.get("sec-fetch-mode") == "navigate" and request.scope["method"] == "GET"
            foreign = site not in ("same-origin", "none") and not following_link
        else:
            foreign = origin is not None and origin.partition("://")[2] != host
        if foreign:
            raise Forbidden("Pages on other sites may not call this server.")

    def _check_key(self, request: HTTPConnection) -> None:
        key = self._options.api_key
        if not key or request.scope["path"] in _OPEN:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and same(given.strip(), key):
            return
        if not same(request.cookies.get(COOKIE, ""), self._token):
            raise Unauthorized("This server needs its key: sign in, or send the header Authorization: Bearer KEY.")


def _sign_in_first(scope: Scope) -> RedirectResponse:
    """The address is relative, so that it also holds behind a proxy that adds a prefix."""
    path, query = quote(scope["path"]).removeprefix("/"), scope["query_string"].decode("latin-1")
    back = path + (query and f"?{query}")
    return RedirectResponse("../" * path.count("/") + "login" + (back and f"?next={quote(back, safe='')}"), 303)


def _take_proxys_host(scope: Scope) -> None:
    """Replies hold URLs, and these must have the name under which the client reached the proxy."""
    headers = MutableHeaders(scope=scope)
    if host := headers.get("x-forwarded-host", "").partition(",")[0].strip():
        headers["host"] = host


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
