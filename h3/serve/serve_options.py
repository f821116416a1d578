"""What the operator decides when the server starts."""

import ipaddress
import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from h3.checkpoint.model_configs import RELEASED
from h3.core.checked import Checked
from h3.core.paths import typed_path

MAX_TAKES = 10
MAX_INPUT_PIXELS = 8192 * 8192
_SHORTEST_KEY = 8


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ServeOptions(Checked):
    model: str = RELEASED
    preset: str | None = None  # for jobs that name none
    config: Path | None = None  # laid over every preset
    overrides: dict[str, Any] = Field(default_factory=dict)  # of settings, laid over that
    gpus: int = Field(1, ge=1)
    device: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(7860, ge=0, le=65535)
    api_key: str | None = Field(None, repr=False)
    outputs: Path = Path("outputs")
    media_dir: Path | None = None
    fetch_hosts: tuple[str, ...] = ()
    max_upload_mb: int = Field(256, ge=1)
    max_queue: int = Field(100, ge=1)  # clips waiting or being made
    max_latents_gb: float = Field(20, ge=0)
    upscaler: Path | None = None  # in place of the published one
    stall_seconds: float = Field(600, gt=0)

    @property
    def max_upload_bytes(self) -> int:
        return self.max_upload_mb * 2**20

    @property
    def cache(self) -> Path:
        """Cleared at each start, so it has a name that no folder of the user's would have."""
        return self.outputs / "h3-cache"

    @property
    def windows(self) -> Path:
        """All stories share it: a window is named by all that decided it."""
        return self.outputs / "h3-windows"

    @field_validator("upscaler")
    @classmethod
    def _file(cls, path: Path | None) -> Path | None:
        if path and not typed_path(path).is_file():
            raise ValueError(f"{path} is not a file.")
        return path and typed_path(path).resolve()

    @field_validator("config", "outputs")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and typed_path(path).resolve()

    @field_validator("media_dir")
    @classmethod
    def _folder(cls, path: Path | None) -> Path | None:
        if path and not typed_path(path).is_dir():
            raise ValueError(f"{path} is not a folder.")
        return path and typed_path(path).resolve()

    @field_validator("fetch_hosts")
    @classmethod
    def _host_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            if not re.fullmatch(r"(?i)(\[[\da-f:.]+\]|[a-z\d.-]+)(:\d{1,5})?", host):
                raise ValueError(f"expected a host such as cdn.example.com or cdn.example.com:8443, not {host!r}.")
        return tuple(host.lower() for host in hosts)

    @field_validator("api_key")
    @classmethod
    def _usable_key(cls, key: str | None) -> str | None:
        key = (key or "").strip()  # a key read from a file ends in a newline
        if key and not (len(key) >= _SHORTEST_KEY and key.isascii() and key.isprintable()):
            raise ValueError(f"use {_SHORTEST_KEY} or more ASCII characters, because it travels in an HTTP header.")
        return key or None

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not self.api_key and not is_loopback(self.host):
            raise ValueError(f"Other machines can reach {self.host!r}, so set a key: H3_API_KEY or --api-key.")
        return self
