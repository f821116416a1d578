"""From a client's `uri` to an upload. This is the only place where a client's words become a file."""

import mimetypes
import os
from pathlib import Path, PurePath

from h3.core.uris import OverLimit, UriContent, resolve_uri
from h3.errors import InputError
from h3.serve.http_refusals import TooLarge
from h3.serve.serve_options import ServeOptions
from h3.serve.uploads import PREFIX, Uploads, chunks

_FETCH_SECONDS = 120


class Sources:
    def __init__(self, uploads: Uploads, options: ServeOptions) -> None:
        self._uploads, self._folder, self._hosts = uploads, options.media_dir, options.fetch_hosts

    def resolve(self, uri: object) -> Path:
        if not isinstance(uri, str):
            raise InputError(f"A uri is text, not {type(uri).__name__}.")
        uri, limit = uri.strip(), self._uploads.max_bytes
        if uri.startswith(PREFIX):
            return self._uploads.path(uri)
        if not self._hosts and uri.lower().startswith(("http:", "https:")):
            raise InputError(
                "This server fetches no URLs. Upload the file, send it as a data URI, or start with --fetch-host."
            )
        try:
            return resolve_uri(
                uri, local=self._copy, keep=self._keep, max_bytes=limit, hosts=self._hosts, seconds=_FETCH_SECONDS
            )
        except OverLimit as error:
            raise TooLarge(str(error)) from None

    def _keep(self, content: UriContent) -> Path:
        name = content.name or "data" + (mimetypes.guess_extension(content.media_type) or "")
        return self._uploads.add(content.chunks, name)

    def _copy(self, name: str) -> Path:
        """One answer for a file that is outside, and one that is absent: neither says what the server holds."""
        if self._folder is None:
            raise InputError(
                "This server reads no paths. Upload the file, send it as a data URI, or start with --media-dir."
            )
        try:
            # On Windows, even to resolve \\host\share would sign in to that host.
            if PurePath(name).drive.lower() not in ("", self._folder.drive.lower()):
                raise FileNotFoundError
            path = Path(os.path.realpath(self._folder / name))
            if path.is_relative_to(self._folder) and path.is_file():
                file = path.open("rb")
            else:
                raise FileNotFoundError
        except (OSError, ValueError):
            raise InputError(f"{name!r:.200} is not a file in this server's media folder.") from None
        with file:
            return self._uploads.add(chunks(file), path.name)
