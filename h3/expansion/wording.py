"""How a request is put to one server, and what to give up when the server refuses it."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from h3.config.expansion_settings import ExpansionSettings
from h3.expansion.chat import Message, Picture, thinking_switches
from h3.expansion.endpoint_refusals import EndpointRefusal

THINKING_ROOM = 4  # times max_tokens, for a model that thinks although it was asked not to
_MINIMAX_HOSTS = ("api.minimax.io", "api.minimaxi.com")
_OLLAMA_HOST, _OLLAMA_PORT = "ollama.com", 11434


@dataclass(frozen=True)
class Wording:
    """What a request leaves out or changes to suit its server. The default is just what the settings ask for."""

    switch: bool = True  # whether the server is told to think or not
    must_think: bool = False
    most_pictures: int | None = None

    def body(self, settings: ExpansionSettings, messages: Sequence[Message], seed: int) -> dict[str, Any]:
        """The arguments of OpenAI's `chat.completions.create`."""
        # Ollama ignores the newer name, and OpenAI's own reasoning models refuse the older.
        limit = "max_tokens" if dialect_of(settings) == "ollama" else "max_completion_tokens"
        return {
            "model": settings.model,
            "messages": [{"role": turn.role, "content": _content(turn, self.most_pictures)} for turn in messages],
            limit: settings.max_tokens * (THINKING_ROOM if self.must_think else 1),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": seed % 2**31,  # servers differ in how wide a seed may be
            "extra_body": thinking_fields(settings, must_think=self.must_think) if self.switch else {},
        }

    def corrections(self, refusal: EndpointRefusal, settings: ExpansionSettings, pictures: int) -> Iterator["Wording"]:
        """What the refusal itself asks for, in a request that has this many pictures."""
        if refusal.must_think and not settings.thinking:
            yield replace(self, must_think=True)
        if refusal.most_pictures is not None and refusal.most_pictures < self.shown(pictures):
            yield replace(self, most_pictures=refusal.most_pictures)

    def guesses(self, refusal: EndpointRefusal, settings: ExpansionSettings, pictures: int) -> Iterator["Wording"]:
        """For a refusal in words that we do not know: plainer requests, from the one that loses least."""
        unsure = settings.dialect == "auto" and refusal.status in (400, 422)  # how a strict server meets a new field
        if unsure:
            yield replace(self, switch=False)
        if refusal.about_request and self.shown(pictures):
            yield replace(self, most_pictures=0)
            if unsure:
                yield replace(self, switch=False, most_pictures=0)

    def shown(self, pictures: int) -> int:
        return pictures if self.most_pictures is None else min(pictures, self.most_pictures)


def dialect_of(settings: ExpansionSettings) -> str:
    """`auto` knows two services by their address, and takes any other for a server that fills a chat template."""
    if settings.dialect != "auto":
        return settings.dialect
    address = urlsplit(settings.url or "")
    if address.hostname in _MINIMAX_HOSTS:
        return "minimax"
    return "ollama" if address.hostname == _OLLAMA_HOST or address.port == _OLLAMA_PORT else "sglang"


def thinking_fields(settings: ExpansionSettings, *, must_think: bool = False) -> dict[str, Any]:
    """How this server is told whether to think."""
    thinking = settings.thinking or must_think
    match dialect_of(settings):
        case "minimax":
            return {"thinking": {"type": "adaptive" if thinking else "disabled"}}
        case "sglang":
            return {"chat_template_kwargs": thinking_switches(thinking)}
        case "ollama" if not thinking:  # left alone, a model that can think does; one that cannot refuses to be asked
            return {"reasoning_effort": "none"}
    return {}


def _content(message: Message, most: int | None) -> str | list[dict[str, Any]]:
    parts = [part for picture in _kept(message.pictures, most) for part in _picture_parts(picture)]
    return [*parts, {"type": "text", "text": message.text}] if parts else message.text


def _kept(pictures: Sequence[Picture], most: int | None) -> list[Picture]:
    """Every file is shown once before any video gets a second frame. The order stays."""
    chosen = sorted(range(len(pictures)), key=lambda index: pictures[index].rank)[:most]
    return [pictures[index] for index in sorted(chosen)]


def _picture_parts(picture: Picture) -> list[dict[str, Any]]:
    file = io.BytesIO()
    picture.image.save(file, "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"type": "text", "text": picture.caption}, {"type": "image_url", "image_url": {"url": url}}]
