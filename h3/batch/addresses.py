"""The local file that a job's path, or a request body's address, stands for."""

import hashlib
import os
import re
from pathlib import Path

from h3.core.paths import allowed_name, typed_path
from h3.core.uris import UriContent, resolve_uri
from h3.errors import InputError
from h3.media.output import replacing

MAX_DOWNLOAD = 2 * 2**30  # bytes


def beside(folder: Path, written: object) -> object:
    """A path, taken from the job file's folder. Anything else is left for Request to refuse."""
    if not isinstance(written, str) or not written.strip() or re.match(r"\w[\w+.-]+://|.*\0", written):
        return written
    path = folder / typed_path(written.strip())
    from_windows = folder / written.strip().replace("\\", "/")
    return str(from_windows if os.path.lexists(from_windows) and not os.path.lexists(path) else path)


def lora_beside(folder: Path, lora: object) -> object:
    """`beside` for FILE or FILE:SCALE. What is no file there is left as it is: it may name one in a LoRA folder."""
    if not isinstance(lora, str):
        return lora
    stem, colon, scale = lora.rpartition(":")
    for name, rest in ((lora, ""), (stem, colon + scale)):
        if os.path.isfile(path := str(beside(folder, name))):  # noqa: PTH113 (Path's raises for a long name)
            return f"{Path(path)}{rest}"
    return lora


def resolve(uri: str, *, folder: Path, cache: Path) -> Path:
    """Paths start from `folder`. What is downloaded or decoded is kept in `cache`, so that a rerun finds it."""

    def keep(content: UriContent) -> Path:
        name = re.sub(r"[^\w.-]+", "_", content.name)[-40:].lstrip(".") or "media"
        path = cache / hashlib.sha256(uri.encode(errors="replace")).hexdigest()[:16] / allowed_name(name)
        try:
            if not path.exists():
                with replacing(path) as partial, partial.open("wb") as file:
                    file.writelines(content.chunks)
        except OSError as error:
            raise InputError(f"Cannot keep a download in {cache}: {error.strerror}.") from None
        return path

    return resolve_uri(uri, local=lambda path: Path(str(beside(folder, path))), keep=keep, max_bytes=MAX_DOWNLOAD)
