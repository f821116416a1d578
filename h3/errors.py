"""Failures that users are meant to read. Each message is one line that names the cause."""

from pathlib import Path


class H3Error(Exception):
    """The base of everything that h3 raises on purpose."""


class InputError(H3Error, ValueError):
    """The request, a setting or a file is at fault."""


class CheckpointError(InputError):
    """The model's files are missing, damaged or not what their configs describe."""


class NonFiniteError(H3Error):
    """A model gave NaN or infinity, so the clip would be black or silent."""


class Cancelled(H3Error):
    """The caller asked for the job to stop."""


class DecodeError(H3Error):
    """Decoding or writing failed after sampling. The sampled latents are kept in the file `latents`."""

    def __init__(self, message: str, latents: Path) -> None:
        super().__init__(message)
        self.latents = latents


def one_line(error: BaseException) -> str:
    """Another library's exception, fit to quote in one of ours."""
    return " ".join(str(error).split())[:400] or type(error).__name__
