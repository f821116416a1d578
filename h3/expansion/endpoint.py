"""A model behind an OpenAI-compatible endpoint: SGLang, vLLM, MiniMax's API and the like."""

import base64
import io
import json
import logging
import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any
from urllib.parse import urlsplit

from h3.config.expansion_settings import ExpansionSettings
from h3.errors import H3Error, InputError
from h3.expansion.chat import Message, Picture, Reply, thinking_switches
from h3.expansion.endpoint_refusals import KEY_VARIABLE, EndpointRefusal, find_refusal

logger = logging.getLogger(__name__)

POLL = 0.1  # seconds between checks for a cancel
FIRST_PAUSE = 1.0  # seconds before the first retry; it doubles each time
LONGEST_PAUSE = 60.0
_MINIMAX_HOSTS = ("api.minimax.io", "api.minimaxi.com")


class EndpointError(H3Error):
    """The expansion endpoint could not be reached, or refused."""


class Endpoint:
    def __init__(self, settings: ExpansionSettings) -> None:
        if not settings.url:  # the client would fall back to its own default host
            raise InputError("An endpoint needs the expansion `url`.")
        self._settings, self._url = settings, settings.url
        self._host = urlsplit(settings.url).hostname or ""
        self._sees = True

    def reply(self, messages: Sequence[Message], seed: int, pulse: Callable[[], None]) -> Reply:
        failures = 0
        while True:
            result = self._exchange(self._body(messages, seed), pulse)
            if isinstance(result, Reply):
                return result
            if result.about_pictures and self._sees and any(message.pictures for message in messages):
                self._sees = False
                continue
            if not result.passing or failures == self._settings.retries:
                tries = f" ({failures + 1} tries)" if failures else ""
                raise EndpointError(f"Expansion at {self._url} failed{tries}: {result.message}")
            pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2**failures if result.pause is None else result.pause)
            logger.warning("Expansion at %s failed, retrying in %g s: %s", self._url, pause, result.message)
            failures, until = failures + 1, time.monotonic() + pause
            while time.monotonic() < until:
                pulse()
                time.sleep(min(POLL, pause))

    def release(self) -> None:
        """No connection outlives its request."""

    def _key(self) -> str:
        """Read for each request, so that no object holds it."""
        named = self._settings.key_variable
        key = os.environ.get(named or KEY_VARIABLE, "").strip()
        if (named or key) and not re.fullmatch(r"[!-~]+", key):
            # Its name is not repeated, in case that is the key itself.
            variable = "that expansion's key_variable names" if named else KEY_VARIABLE
            state = "holds characters that no key has" if key else "is not set"
            raise InputError(f"The environment variable {variable} {state}.")
        return key

    def _body(self, messages: Sequence[Message], seed: int) -> dict[str, Any]:
        settings = self._settings
        return {
            "model": settings.model,
            "messages": [{"role": message.role, "content": _content(message, self._sees)} for message in messages],
            "max_completion_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": seed % 2**31,  # servers differ in how wide a seed may be
            "extra_body": thinking_fields(settings),
        }

    def _exchange(self, body: dict[str, Any], pulse: Callable[[], None]) -> Reply | EndpointRefusal:
        from anyio.from_thread import start_blocking_portal

        key, deadline = self._key(), time.monotonic() + self._settings.timeout
        # The request runs on an event loop of its own. Cancelling it hangs up, which stops the server's work too.
        with start_blocking_portal() as portal:
            call = portal.start_task_soon(self._post, body, key)
            try:
                while not wait([call], POLL).done:
                    pulse()
                    if time.monotonic() > deadline:
                        return EndpointRefusal(
                            f"no reply in {self._settings.timeout:g} s. Raise the expansion timeout."
                        )
                return call.result()
            finally:
                call.cancel()

    async def _post(self, body: dict[str, Any], key: str) -> Reply | EndpointRefusal:
        import openai

        # A redirect would take the user's words and pictures to an address that they did not choose.
        local = self._host in ("localhost", "127.0.0.1", "::1")  # never through a proxy
        transport = openai.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=not local)
        async with openai.AsyncOpenAI(
            base_url=self._url, api_key="unused", max_retries=0, timeout=None, http_client=transport
        ) as client:
            # The client fills its headers from OPENAI_* variables, which are meant for another host. Drop them all.
            headers: dict[str, Any] = {name.lower(): openai.omit for name in client.default_headers}
            headers |= {"accept": "application/json", "content-type": "application/json", "user-agent": "h3"}
            headers["authorization"] = f"Bearer {key}" if key else openai.omit
            try:
                raw = await client.chat.completions.with_raw_response.create(**body, extra_headers=headers)
                response = raw.http_response
            except openai.APIStatusError as error:
                response = error.response
            except openai.APIConnectionError as error:
                cause = str(error.__cause__ or "") or "the connection was lost"
                return EndpointRefusal(
                    f"cannot reach it ({cause.replace(key, '***') if key else cause}).", passing=True
                )
        refusal = find_refusal(response.status_code, response.text, response.headers.get("retry-after"), key)
        return refusal or self._read(response.text)

    def _read(self, text: str) -> Reply | EndpointRefusal:
        try:
            choice = json.loads(text)["choices"][0]
            content = choice["message"].get("content") or ""  # null when thinking took every token
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            return EndpointRefusal("the reply is not a chat completion. Check the url, which usually ends in /v1.")
        if choice.get("finish_reason") == "content_filter":
            return EndpointRefusal("the service's moderation withheld the reply.")
        return Reply(str(content), choice.get("finish_reason") != "length", self._sees)


def thinking_fields(settings: ExpansionSettings) -> dict[str, Any]:
    """How this server is told whether to think. A strict one refuses fields that it does not know."""
    dialect = settings.dialect
    if dialect == "auto":
        hosted = urlsplit(settings.url or "").hostname in _MINIMAX_HOSTS
        dialect = "minimax" if hosted else "sglang" if "minimax" in (settings.model or "").lower() else "openai"
    if dialect == "minimax":
        return {"thinking": {"type": "adaptive" if settings.thinking else "disabled"}}
    return {"chat_template_kwargs": thinking_switches(settings.thinking)} if dialect == "sglang" else {}


def _content(message: Message, sees: bool) -> str | list[dict[str, Any]]:
    if not (message.pictures and sees):
        return message.text
    parts = [part for picture in message.pictures for part in _picture_parts(picture)]
    return [*parts, {"type": "text", "text": message.text}]


def _picture_parts(picture: Picture) -> list[dict[str, Any]]:
    file = io.BytesIO()
    picture.image.save(file, "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"type": "text", "text": picture.caption}, {"type": "image_url", "image_url": {"url": url}}]
