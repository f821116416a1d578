"""A model behind an OpenAI-compatible endpoint: SGLang, vLLM, llama.cpp, Ollama, MiniMax's API and the like."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from h3.config.expansion_settings import ExpansionSettings
from h3.errors import H3Error, InputError
from h3.expansion.chat import Message, Reply
from h3.expansion.endpoint_refusals import KEY_VARIABLE, EndpointRefusal, find_refusal
from h3.expansion.wording import THINKING_ROOM, Wording

logger = logging.getLogger(__name__)

POLL = 0.1  # seconds between checks for a cancel
FIRST_PAUSE = 1.0  # seconds before the first retry; it doubles each time
LONGEST_PAUSE = 60.0


class EndpointError(H3Error):
    """The expansion endpoint could not be reached, or refused."""


class Endpoint:
    def __init__(self, settings: ExpansionSettings) -> None:
        if not settings.url:  # the client would fall back to its own default host
            raise InputError("An endpoint needs the expansion `url`.")
        self._settings, self._url = settings, settings.url
        self._host = urlsplit(settings.url).hostname or ""
        self._wording = Wording()  # the last that the server accepted
        self._objection = ""  # what it said of the one before

    def reply(self, messages: Sequence[Message], seed: int, pulse: Callable[[], None]) -> Reply:
        """A refused request is put again in plainer ways, each once. If none is accepted, the last refusal is told."""
        settings, pictures = self._settings, sum(len(message.pictures) for message in messages)
        waiting, tried, objection = [self._wording], list[Wording](), self._objection
        while waiting:
            tried.append(wording := waiting[0])
            result = self._insist(wording, messages, seed, pulse)
            if isinstance(result, Reply):
                self._wording, self._objection = wording, objection
                return self._annotated(result, pictures)
            if not result.about_request:
                break
            if wording.shown(pictures):
                objection = result.said
            asked_for = [other for other in wording.corrections(result, settings, pictures) if other not in tried]
            guessed = [*waiting, *wording.guesses(result, settings, pictures)]
            waiting = asked_for or [other for other in guessed if other not in tried]
        assert isinstance(result, EndpointRefusal)
        tries = f" ({result.tries} tries)" if result.tries > 1 else ""
        raise EndpointError(f"Expansion at {self._url} failed{tries}: {result.message}")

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

    def _annotated(self, reply: Reply, pictures: int) -> Reply:
        """`reply`, with what the user should know of the request that got it."""
        model, shown, notes = self._settings.model, self._wording.shown(pictures), []
        if shown < pictures:
            seeing = f"seeing {shown} of the {pictures}" if shown else "without seeing them"
            notes.append(f"{model} refused the pictures ({self._objection}), so it wrote the prompt {seeing}.")
        if self._wording.must_think:
            tokens = THINKING_ROOM * self._settings.max_tokens
            notes.append(f"{model} cannot stop thinking, so it was allowed {tokens:,} tokens. Set thinking = true.")
        return replace(reply, notes=tuple(notes))

    def _insist(
        self, wording: Wording, messages: Sequence[Message], seed: int, pulse: Callable[[], None]
    ) -> Reply | EndpointRefusal:
        """One request, sent again after each failure that may pass."""
        body, failures = wording.body(self._settings, messages, seed), 0
        while True:
            result = self._exchange(body, pulse)
            if isinstance(result, Reply):
                return result
            if not result.passing or failures == self._settings.retries:
                return replace(result, tries=failures + 1)
            pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2**failures if result.pause is None else result.pause)
            logger.warning("Expansion at %s failed, retrying in %g s: %s", self._url, pause, result.message)
            failures, until = failures + 1, time.monotonic() + pause
            while time.monotonic() < until:
                pulse()
                time.sleep(min(POLL, pause))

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
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return EndpointRefusal("the reply is not a chat completion. Check the url, which usually ends in /v1.")
        if choice.get("finish_reason") == "content_filter":
            return EndpointRefusal("the service's moderation withheld the reply.")
        return Reply(str(content), choice.get("finish_reason") != "length")
