"""What an endpoint's failure means, and whether trying again can help."""

import json
import re
from dataclasses import dataclass
from typing import Any

KEY_VARIABLE = "H3_LLM_KEY"

# MiniMax's own codes outrank the HTTP status: moderation can arrive as a 500, and a quota of hours as a 429.
_PASSING_CODES = (1000, 1001, 1002, 1024, 1033)
_KEY_HINT = f"Check the key in {KEY_VARIABLE}, or in the variable that key_variable names."
_LASTING_CODES = {
    1004: _KEY_HINT,
    2049: f"{_KEY_HINT} MiniMax's keys work in one region only.",
    1008: "The account's balance is spent.",
    1026: "Moderation refused the request.",
    1027: "Moderation withheld the reply.",
    1039: "A token limit was passed.",
    2056: "The plan's quota is spent.",
}
_STATUS_HINTS = {401: _KEY_HINT, 403: _KEY_HINT, 404: "Check the url and the model's name."}
# A refusal with one of these statuses may be due to what the request holds, and not to the key, quota or load.
_ABOUT_REQUEST = (400, 404, 413, 415, 422, 500, 501)
_NO_VISION = re.compile(
    r"(?i)(?:image|vision|multi-?modal).{0,40}(?:not|only |un) ?support|"
    r"(?:not support|unsupported|not an? ).{0,30}(?:image|vision|multi-?modal)|image input"
)
_PICTURE_LIMIT = re.compile(r"(?i)(?:at most|up to) (\d{1,3}) image")  # vLLM's words, and Groq's
_MUST_THINK = re.compile(r"(?i)requires adaptive thinking")  # MiniMax's
_LONGEST = 20_000  # characters of a failure's text that are read


@dataclass(frozen=True)
class EndpointRefusal:
    message: str  # one line, with no key in it
    passing: bool = False  # worth another try
    pause: float | None = None  # seconds that the server asked for
    tries: int = 1
    status: int | None = None
    said: str = ""  # the server's own part of the message
    about_request: bool = False  # a plainer request might be accepted
    most_pictures: int | None = None  # how many the server says that it takes
    must_think: bool = False


def find_refusal(status: int, text: str, retry_after: str | None, key: str) -> EndpointRefusal | None:
    """None for a success. MiniMax can report a failure under HTTP 200."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    code, error = _dig(body, "base_resp", "status_code"), _dig(body, "error")
    if 200 <= status < 300 and not code and not error:
        return None
    places = (_dig(error, "message"), error, _dig(body, "message"), _dig(body, "detail"))
    said = str(next(filter(None, (*places, _dig(body, "base_resp", "status_msg"))), text))
    said = (said.replace(key, "***") if key else said)[:_LONGEST]
    if said.lstrip().startswith("<"):  # a gateway's page
        said = re.sub(r"<[^<>]*>", " ", said)
    said = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", said).split())
    if not isinstance(code, int) or not code:
        bracketed = re.search(r"[(\[](\d{4})[)\]]\W*$", said)
        code = int(bracketed[1]) if bracketed else None

    hint = "Redirects are not followed: set the url to the final address." if 300 <= status < 400 else ""
    hint = _LASTING_CODES.get(code or 0) or _STATUS_HINTS.get(status, hint)
    limit = _PICTURE_LIMIT.search(said)
    most_pictures = int(limit[1]) if limit else 0 if _NO_VISION.search(said) else None
    must_think = bool(_MUST_THINK.search(said))
    # llama.cpp and Ollama answer 500 to a picture that the model cannot take, and waiting will not change that.
    explained = must_think or most_pictures is not None
    transient = status in (408, 429) or (status >= 500 and status != 501 and not explained)
    lasting = code in _LASTING_CODES or _dig(error, "code") == "insufficient_quota"
    said = said[:300].rstrip(".") or "no reason given"
    return EndpointRefusal(
        message=f"HTTP {status}: {said}. {hint}".strip(),
        passing=code in _PASSING_CODES or (transient and not lasting),
        pause=float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after or "") and retry_after else None,
        status=status,
        said=said,
        about_request=not lasting and code not in _PASSING_CODES and (explained or status in _ABOUT_REQUEST),
        most_pictures=most_pictures,
        must_think=must_think,
    )


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
