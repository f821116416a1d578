"""Signing in and out, from a browser or with gradio_client's `auth`. The password is the API key."""

import asyncio

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from h3.serve.guard import COOKIE, from_browser, same, session_token

_MONTH = 30 * 24 * 3600
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>h3 studio</title>
<form method="post" style="font: 16px system-ui; display: grid; gap: 12px; width: 280px; margin: 25vh auto 0">
<h1 style="margin: 0">h3 studio</h1>
{fields}
<button style="font: inherit; padding: 8px">{action}</button>
<p role="alert">{problem}</p>
</form></html>"""
_PASSWORD = """<label for="password">Password</label>
<input id="password" name="password" type="password" required autofocus style="font: inherit; padding: 8px">"""


def login_routes(key: str | None) -> APIRouter:
    router, token = APIRouter(), session_token(key) if key else ""

    @router.get("/login")
    async def page(request: Request) -> Response:
        return _sign_in_page() if key else _onward(request)

    @router.post("/login")
    async def sign_in(request: Request) -> Response:
        async with request.form() as form:
            password = str(form.get("password", "")).strip()
        if key and not same(password, key):
            await asyncio.sleep(0.5)
            return _sign_in_page("That is not the password.", 401)
        reply = _onward(request) if from_browser(request) else Response()
        reply.set_cookie(COOKIE, token, _MONTH, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        return reply

    @router.get("/logout")
    async def ask() -> Response:
        """A button, because any site can make a browser follow a link."""
        return HTMLResponse(_PAGE.format(fields="", action="Sign out", problem=""))

    @router.post("/logout")
    async def sign_out(request: Request) -> Response:
        reply = RedirectResponse("login", 303) if from_browser(request) else Response()
        reply.delete_cookie(COOKIE, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        reply.headers["Clear-Site-Data"] = '"cache"'
        return reply

    return router


def _sign_in_page(problem: str = "", status: int = 200) -> Response:
    return HTMLResponse(_PAGE.format(fields=_PASSWORD, action="Sign in", problem=problem), status)


def _onward(request: Request) -> Response:
    """To the page that was asked for. After "./", any text is a path on this server."""
    return RedirectResponse("./" + request.query_params.get("next", "").lstrip("/"), 303)
