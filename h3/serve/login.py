"""Signing in from a browser, or from gradio_client's `auth`. The password is the API key."""

import asyncio

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from h3.serve.guard import COOKIE, same, session_token

_MONTH = 30 * 24 * 3600
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>h3 studio</title>
<form method="post" style="font: 16px system-ui; display: grid; gap: 12px; width: 280px; margin: 25vh auto 0">
<h1 style="margin: 0">h3 studio</h1>
<label for="password">Password</label>
<input id="password" name="password" type="password" required autofocus style="font: inherit; padding: 8px">
<button style="font: inherit; padding: 8px">Sign in</button>
<p role="alert">{problem}</p>
</form></html>"""


def login_routes(key: str | None) -> APIRouter:
    router, token = APIRouter(), session_token(key) if key else ""

    @router.get("/login")
    async def page() -> Response:
        return HTMLResponse(_PAGE.format(problem="")) if key else RedirectResponse("./", 303)

    @router.post("/login")
    async def sign_in(request: Request) -> Response:
        async with request.form() as form:
            password = str(form.get("password", "")).strip()
        if key and not same(password, key):
            await asyncio.sleep(0.5)
            return HTMLResponse(_PAGE.format(problem="That is not the password."), 401)
        from_browser = "text/html" in request.headers.get("accept", "")
        reply = RedirectResponse("./", 303) if from_browser else Response()
        reply.set_cookie(COOKIE, token, _MONTH, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        return reply

    return router
