"""From a body's `uri` to a file. The caller says what a path may name, and where other content is kept."""

import base64
import re
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes
from urllib.request import url2pathname

import httpx
from socksio import SOCKSError

from h3.errors import InputError, one_line

_MOST_REDIRECTS = 10
_SILENT_SECONDS = 30


class OverLimit(InputError):
    """A download is larger than the caller allows."""


@dataclass(frozen=True)
class UriContent:
    chunks: Iterator[bytes]  # nothing is fetched or decoded until these are read
    name: str = ""  # a URL's last part, as its sender chose it: not fit for a path
    media_type: str = ""  # of a data URI, such as image/png


def resolve_uri(
    uri: str,
    *,
    local: Callable[[str], Path],
    keep: Callable[[UriContent], Path],
    max_bytes: int,
    hosts: Collection[str] | None = None,
    seconds: float = float("inf"),
) -> Path:
    """A download may take `seconds`, and come from `hosts` (each HOST or HOST:PORT) or, with None, from anywhere."""
    uri = uri.strip()
    # One letter before a colon is a Windows drive.
    found = re.match(r"(?i)(data|base64|file):|([a-z][a-z\d+.-]{1,20})://", uri)
    scheme, rest = ((found[1] or found[2]).lower(), uri[found.end() :]) if found else ("", uri)
    match scheme:
        case "":
            return local(uri)
        case "file":
            return local(url2pathname(re.sub("^//(localhost)?", "", rest)))
        case "data":
            header, comma, payload = rest.partition(",")
            if not comma:
                raise InputError("A data URI looks like data:image/png;base64,... and this one has no comma.")
        case "base64":
            header, _, payload = rest.removeprefix("//").rpartition(",")
            header += ";base64"
        case "http" | "https":
            name = unquote(re.split("[?#]", rest)[0].partition("/")[2]).rpartition("/")[2]
            return keep(UriContent(_download(uri, max_bytes, hosts, seconds), name))
        case _:
            raise InputError(f"{scheme} addresses cannot be read. Give a path, or a file, http(s) or data address.")
    return keep(UriContent(_decode(payload, header.lower().endswith(";base64")), media_type=header.partition(";")[0]))


def _decode(payload: str, said_base64: bool) -> Iterator[bytes]:
    """The bytes of a data URI. Valid base64 is decoded even if the header does not say so: no raw media file is."""
    content = unquote_to_bytes(payload.encode(errors="replace"))
    try:  # `base64` wraps its lines, and some libraries leave the padding out
        letters = content.translate(None, b" \t\r\n=")
        content = base64.b64decode(letters + b"=" * (-len(letters) % 4), altchars=b"-_", validate=True)
    except ValueError:
        if said_base64 or re.search("%(?![0-9A-Fa-f]{2})", payload):
            raise InputError("The data in a uri cannot be read: it is not valid base64.") from None
    yield content


def _download(address: str, max_bytes: int, hosts: Collection[str] | None, seconds: float) -> Iterator[bytes]:
    def check_host(request: httpx.Request) -> None:
        host = request.url.netloc.decode().lower()  # has no port if that is the scheme's own
        usual = f"{host}:{443 if request.url.scheme == 'https' else 80}"
        if hosts is not None and host not in hosts and usual not in hosts:
            raise InputError(f"{host!r:.200} is not among the hosts that this server fetches from.")

    def check_size(size: int) -> None:
        if size > max_bytes:
            raise OverLimit(f"{shown} is over the limit of {max_bytes >> 20} MB.")

    shown = f"{re.sub('//[^/]*@', '//', address.partition('?')[0])!r:.200}"  # without a password or a signature
    deadline, received = time.monotonic() + seconds, 0
    try:
        trust = httpx.create_ssl_context()
        trust.load_default_certs()  # the system's too: a company's own authority is there
        with (
            httpx.Client(
                headers={"Accept-Encoding": "identity", "User-Agent": "h3"},
                verify=trust,
                timeout=_SILENT_SECONDS,
                follow_redirects=True,
                max_redirects=_MOST_REDIRECTS,
                event_hooks={"request": [check_host]},  # runs before each redirect too
            ) as client,
            client.stream("GET", address) as reply,
        ):
            if not reply.is_success:
                raise InputError(f"{shown} cannot be read: {reply.url.host} answered {reply.status_code}.")
            check_size(int(reply.headers.get("content-length", 0)))
            for chunk in reply.iter_raw():  # raw, so that a small reply cannot unpack into a huge one
                check_size(received := received + len(chunk))
                if time.monotonic() > deadline:
                    raise InputError(f"{reply.url.host} took more than {seconds:g} s to send the file.")
                yield chunk
    except InputError:
        raise
    except (httpx.HTTPError, httpx.InvalidURL, SOCKSError, OSError, ValueError) as error:
        cause = "the download was cut off." if received else one_line(error)
        raise InputError(f"{shown} cannot be read: {cause}") from None
