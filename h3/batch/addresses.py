"""The local file that a job's path, or a request body's address, stands for."""

import base64
import hashlib
import os
import re
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, url2pathname, urlopen

from h3.core.paths import typed_path
from h3.errors import InputError, one_line
from h3.media.output import replacing

MAX_DOWNLOAD = 2 * 2**30  # bytes
_TIMEOUT = 30  # seconds of silence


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
    scheme = found[1].lower() if (found := re.match(r"([\w+.-]{2,})://|data:", uri, re.IGNORECASE)) and found[1] else ""
    try:
        if not found:
            return Path(str(beside(folder, uri)))
        if scheme == "file":
            return folder / url2pathname(uri[len("file://") :].removeprefix("localhost"))
        if scheme not in ("", "base64", "http", "https"):
            raise InputError(f"{scheme} addresses cannot be read. Give a path, or a file, http(s) or data address.")
        remote = scheme.startswith("http")
        name = re.sub(r"[^\w.-]+", "_", unquote(urlsplit(uri).path).rpartition("/")[2])[-40:] if remote else ""
        path = cache / hashlib.sha256(uri.encode()).hexdigest()[:16] / (name.lstrip(".") or "media")
        if not path.exists():
            with replacing(path) as partial:
                (_download if remote else _decode)(uri, partial)
        return path
    except InputError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{uri.partition('?')[0]!r:.120} cannot be read: {one_line(error)}") from None


def _download(uri: str, target: Path) -> None:
    request = Request(quote(uri, safe="%/:?#[]@!$&'()*+,;="), headers={"User-Agent": "h3"})
    with urlopen(request, timeout=_TIMEOUT) as reply, target.open("wb") as file:
        stated = int(reply.headers.get("Content-Length", 0))
        while max(stated, file.tell()) <= MAX_DOWNLOAD and (chunk := reply.read(2**20)):
            file.write(chunk)
        if max(stated, file.tell()) > MAX_DOWNLOAD:
            raise ValueError(f"it is over the limit of {MAX_DOWNLOAD >> 30} GiB.")
        if file.tell() < stated:
            raise ValueError("the download was cut off.")


def _decode(uri: str, target: Path) -> None:
    encoded = re.sub(r"^(data:[^,]*,|base64://)|\s", "", uri, flags=re.IGNORECASE)
    target.write_bytes(base64.b64decode(encoded, altchars=b"-_", validate=True))
