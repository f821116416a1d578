"""What a clip is called, on the page and in a download."""

import re
import unicodedata

from h3.prompt import is_structured, parse
from h3.serve.clips import KINDS

_TITLE = 300  # characters
_NAME_WORDS, _NAME_CHARACTERS = 6, 48  # even at four bytes each, the name fits a file system's 255
_LEAD_IN = re.compile(r"^The shot (begins from|draws on) [^.]*\. (?=\S)")  # Expand's, before the user's words


def title(prompt: str) -> str:
    """Every structured prompt opens alike, so its timeline stands for it."""
    text = (parse(prompt, None).timeline.text or prompt) if is_structured(prompt) else prompt
    return _LEAD_IN.sub("", " ".join(text.split("[Shot 1]", 1)[-1].split()))[:_TITLE]


def download_name(prompt: str, seed: int, kind: str = "video") -> str:
    """Such as a-red-ball-bounces-42.mp4. Only letters, their accents and digits are taken from the prompt."""
    text = unicodedata.normalize("NFC", re.sub("['’]", "", title(prompt).lower()))
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    stem = "-".join(words[:_NAME_WORDS])[:_NAME_CHARACTERS].rstrip("-")
    return f"{stem or 'clip'}-{seed}{KINDS[kind]}"
