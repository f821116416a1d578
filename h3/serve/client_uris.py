"""From a client's `uri` to an upload. This is the only place where a client's words become a file."""

import base64
import mimetypes
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import httpx

from h3.errors import InputError, one_line
from h3.serve.serve_options import ServeOptions
from h3.serve.uploads import PREFIX, Uploads, chunks

_MOST_REDIRECTS = 5
_FETCH_SECONDS = 120
_SILENT_SECONDS = 20


class Sources:
    def __init__(self, uploads: Uploads, options: ServeOptions) -> None:
        self._uploads, self._folder, self._hosts = uploads, options.media_dir, options.fetch_hosts

    def resolve(self, uri: str) -> Path:
        uri = uri.strip()
        scheme = match[1].lower() if (match := re.match(r"([A-Za-z][A-Za-z\d+.-]{0,20}):", uri)) else ""
        if uri.startswith(PREFIX):
            return self._uploads.path(uri)
        if scheme in ("data", "base64"):
            return self._inline(scheme, uri[len(scheme) + 1 :])
        if scheme in ("http", "https"):
            return self._fetch(uri)
        if scheme == "file":
            return self._copy(unquote(re.sub(r"^//(localhost)?", "", uri[5:])))
        if scheme and uri[len(scheme) :].startswith("://"):
            raise InputError(f"This server does not read {scheme}: addresses. Upload the file, or send it as data.")
        return self._copy(uri)

    def _inline(self, scheme: str, rest: str) -> Path:
        header, comma, payload = rest.removeprefix("//").rpartition(",") if scheme == "base64" else rest.partition(",")
        if scheme == "data" and not comma:
            raise InputError("A data URI looks like data:image/png;base64,... and this one has no comma.")
        content = unquote_to_bytes(payload.encode(errors="replace"))
        if scheme == "base64" or header.lower().endswith(";base64"):
            try:  # `base64` wraps its lines, and some libraries leave the padding out
                content = content.translate(None, b" \t\r\n=")
                content = base64.b64decode(content + b"=" * (-len(content) % 4), altchars=b"-_", validate=True)
            except ValueError:
                raise InputError("The data in a uri is not valid base64.") from None
        return self._uploads.add([content], "data" + (mimetypes.guess_extension(header.partition(";")[0]) or ""))

    def _copy(self, name: str) -> Path:
        """One answer for a file that is outside, and one that is absent: neither says what the server holds."""
        if self._folder is None:
            raise InputError(
                "This server reads no paths. Upload the file, send it as a data URI, or start with --media-dir."
            )
        try:
            path = Path(os.path.realpath(self._folder / name))
            if path.is_relative_to(self._folder) and path.is_file():
                file = path.open("rb")
            else:
                raise FileNotFoundError
        except (OSError, ValueError):
            raise InputError(f"{name!r:.200} is not a file in this server's media folder.") from None
        with file:
            return self._uploads.add(chunks(file), path.name)

    def _fetch(self, address: str) -> Path:
        deadline = time.monotonic() + _FETCH_SECONDS

        def content(reply: httpx.Response) -> Iterator[bytes]:
            for chunk in reply.iter_raw():  # raw, so that a small reply cannot unpack into a huge one
                if time.monotonic() > deadline:
                    raise InputError(f"{reply.url.host} took more than {_FETCH_SECONDS} s to send the file.")
                yield chunk

        if not self._hosts:
            raise InputError(
                "This server fetches no URLs. Upload the file, send it as a data URI, or start with --fetch-host."
            )
        try:
            with (
                httpx.Client(
                    headers={"Accept-Encoding": "identity"},
                    timeout=_SILENT_SECONDS,
                    follow_redirects=True,
                    max_redirects=_MOST_REDIRECTS,
                    event_hooks={"request": [self._check_host]},  # runs before each redirect too
                ) as client,
                client.stream("GET", address) as reply,
            ):
                if not reply.is_success:
                    raise InputError(f"{reply.url.host} answered {reply.status_code} for {reply.url.path!r:.200}.")
                return self._uploads.add(content(reply), unquote(urlsplit(address).path))
        except InputError:
            raise
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise InputError(f"{address!r:.200} could not be fetched: {one_line(error)}") from None

    def _check_host(self, request: httpx.Request) -> None:
        host = request.url.netloc.decode().lower()  # has no port if that is the scheme's own
        usual = f"{host}:{443 if request.url.scheme == 'https' else 80}"
        if host not in self._hosts and usual not in self._hosts:
            raise InputError(f"{host!r:.200} is not among the hosts that this server fetches from.")
