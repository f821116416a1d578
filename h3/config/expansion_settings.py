"""Which language model rewrites prompts, and where it runs."""

import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from h3.core.checked import Checked


class ExpansionSettings(Checked):
    """With `url`, an endpoint; with `model` alone, this process; with neither, the template."""

    model: str | None = Field(None, min_length=1)
    """A Hub id or a folder; with `url`, the served name."""
    vision: bool = True
    """Whether to show the model pictures and video frames, if it takes them."""
    thinking: bool = False
    """Whether the model reasons first."""
    max_tokens: int = Field(4096, ge=1)
    """In one reply, thinking included."""
    temperature: float = Field(1.0, ge=0, le=2)
    """The default is M3's own."""
    top_p: float = Field(0.95, gt=0, le=1)
    """The default is M3's own."""

    url: str | None = None
    """An OpenAI-compatible base, such as http://localhost:30000/v1."""
    key_variable: str | None = None
    """The environment variable that holds the key. None is H3_LLM_KEY, if that is set."""
    dialect: Literal["auto", "minimax", "sglang", "ollama", "openai"] = "auto"
    """How `thinking` is sent. vLLM and llama.cpp speak "sglang"."""
    timeout: float = Field(300, gt=0)
    """Seconds for one reply."""
    retries: int = Field(3, ge=0, le=10)
    """After a failure that may be temporary."""

    draft: str | None = Field(None, min_length=1)
    """An EAGLE3 draft for M3 in this process."""
    draft_tokens: int = Field(3, ge=1)
    """How many the draft guesses in a round."""
    context: int = Field(32768, ge=1)
    """Tokens in a conversation and its reply, in this process."""

    # Neither check repeats the value: it may hold a pasted key.
    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        if not re.fullmatch(r"(?i)https?://(\[[\da-f:.]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#]*)?", url):
            raise ValueError(
                "expected an address such as http://localhost:30000/v1, with no password or query. "
                "A key belongs in the environment variable that key_variable names."
            )
        url = url.rstrip("/").removesuffix("/chat/completions")
        parts = urlsplit(url)
        if parts.port == 0:  # reading the port also refuses one past 65535
            raise ValueError("port 0 cannot be reached.")
        return url if parts.path else f"{url}/v1"

    @field_validator("key_variable")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
            raise ValueError("expected an environment variable's name, such as MINIMAX_API_KEY, and not the key.")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.url and not self.model:
            raise ValueError("An expansion url needs `model`: the name that the server gives its model.")
        if self.key_variable and not self.url:
            raise ValueError("key_variable needs the expansion `url` that the key is for.")
        if self.draft and (self.url or not self.model):
            raise ValueError("A draft needs M3 in this process: give `model` and no `url`. A server loads its own.")
        return self
