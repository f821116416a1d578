import base64
import hashlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3 import InputError
from h3.serve.uploads import UNUSED_SECONDS, Uploads
from tests.serve.support import data_uri, finish


@pytest.fixture
def site(media):
    """Starts a server on loopback that has a picture at every path, or redirects to its query."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.hits += 1
            path, _, elsewhere = self.path.partition("?")
            self.send_response(302 if elsewhere else 404 if path == "/gone" else 200)
            self.send_header("Location", elsewhere)
            self.end_headers()
            self.wfile.write(bytes(2**20 + 1) if path == "/huge" else (media / "wide.png").read_bytes())

        def log_message(self, *_):
            pass

    def start():
        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        server.hits, server.host = 0, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_every_spelling_of_a_file_gives_its_bytes(open_service, media):
    resolve, file = open_service(media_dir=media).sources.resolve, media / "tall 猫.jpg"
    content = file.read_bytes()
    spellings = [
        file.name,
        str(file),
        file.as_uri(),
        data_uri(file),
        f"data:;base64,{base64.encodebytes(content).decode()}",
        f"base64://{base64.urlsafe_b64encode(content).decode().rstrip('=')}",
    ]
    assert [resolve(uri).read_bytes() for uri in spellings] == [content] * len(spellings)


def test_paths_are_refused_without_a_media_folder(open_service, media):
    with pytest.raises(InputError, match="reads no paths"):
        open_service().sources.resolve(str(media / "wide.png"))


def test_paths_cannot_leave_the_media_folder(open_service, media, tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (private := tmp_path / "shared-not.png").write_bytes((media / "wide.png").read_bytes())
    (folder / "link.png").symlink_to(private)
    resolve = open_service(media_dir=folder).sources.resolve
    for uri in (str(private), private.as_uri(), "../shared-not.png", "link.png", "absent.png", ".", "a\0", "x" * 999):
        with pytest.raises(InputError, match="is not a file in this server's media folder"):
            resolve(uri)
    for uri in ("upload:../../shared-not.png", f"upload:{private}", f"upload:{'0' * 32}/.."):
        with pytest.raises(InputError, match="not among this server's uploads"):
            resolve(uri)


def test_urls_are_not_fetched_by_default(open_service, site):
    server = site()
    with pytest.raises(InputError, match="fetches no URLs"):
        open_service().sources.resolve(f"http://{server.host}/a.png")
    assert server.hits == 0


def test_only_listed_hosts_are_fetched_even_after_a_redirect(open_service, site, media):
    listed, other = site(), site()
    resolve = open_service(fetch_hosts=(listed.host,), max_upload_mb=1).sources.resolve
    fetched = resolve(f"http://{listed.host}/%E7%8C%AB.png?/moved.png")
    assert (fetched.name, fetched.read_bytes()) == ("猫.png", (media / "wide.png").read_bytes())
    for address in (f"{other.host}/a", f"{listed.host}/a?http://{other.host}/a", f"{listed.host}@{other.host}/a"):
        with pytest.raises(InputError, match="not among the hosts"):
            resolve(f"http://{address}")
    assert other.hits == 0
    for path, cause in (("gone", "answered 404"), ("huge", "limit of 1 MB")):
        with pytest.raises(InputError, match=cause):
            resolve(f"http://{listed.host}/{path}")


def test_a_url_is_fetched_through_a_socks_proxy_and_a_bad_proxy_is_one_line(open_service, site, media, monkeypatch):
    def answer_once():
        """Speaks SOCKS 5, and then plays the site itself."""
        with proxy.accept()[0] as client:
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.0 200 OK\r\n\r\n" + picture):
                client.recv(4096)
                client.sendall(reply)
        with proxy.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"This is no proxy.")

    listed, picture = site(), (media / "wide.png").read_bytes()
    resolve = open_service(fetch_hosts=(listed.host,)).sources.resolve
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=answer_once, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        assert resolve(f"http://{listed.host}/a.png").read_bytes() == picture
        for scheme, cause in (("socks5", "cannot be read"), ("socks", "Unknown scheme for proxy")):
            monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}")
            with pytest.raises(InputError, match=cause) as refused:
                resolve(f"http://me:secret@{listed.host}/a.png?signature=secret")
            assert "secret" not in str(refused.value)
    assert listed.hits == 0


def test_any_file_name_stays_in_its_folder(media, tmp_path):
    uploads, content = Uploads(tmp_path, 2**20), (media / "wide.png").read_bytes()

    @given(st.text(max_size=300) | st.sampled_from(["..", "../up.png", "C:\\a\\b.png", "猫" * 200, "a:\r\n\0.png"]))
    def check(name):
        path = uploads.add([content], name)
        assert path.parent.parent == tmp_path
        assert not set(path.name) & set('<>:"|?*')
        assert uploads.path(uploads.uri(path)).read_bytes() == content

    check()


def test_only_old_uploads_that_no_job_uses_are_swept(open_service, media):
    service = open_service(media_dir=media)
    used, old, fresh = (service.sources.resolve(name) for name in ("wide.png", "walk.mp4", "voice.wav"))
    for path in (used, old):
        os.utime(path.parent, (0, path.stat().st_mtime - UNUSED_SECONDS - 1))
    service.submit({"prompt": "A kite", "references": [service.uploads.uri(used)]}, None)
    assert [path.exists() for path in (used, old, fresh)] == [True, False, True]


def test_the_users_own_files_in_the_output_folder_stay(open_service, tmp_path):
    hashed = hashlib.md5(b"named by another program").hexdigest()
    names = (
        "uploads/holiday/a.png",
        f"uploads/{hashed}/a.png",
        "cache/inputs/a.png",
        "cache/gradio/a",
        "clips/a/0.mp4",
    )
    for path in (own := [tmp_path / "out" / name for name in names]):
        path.parent.mkdir(parents=True)
        path.write_text("Mine.")
        os.utime(path.parent, (0, 0))
    service = open_service()
    (job,) = service.submit({"prompt": "A kite"}, None)
    finish(service, job.id, 0)
    own.append(service.clips.file(job.id, 0).with_name("0-graded.mp4"))
    own[-1].write_text("Mine.")
    service.delete(job.id)
    assert list(own[-1].parent.iterdir()) == [own[-1]]
    assert [path.read_text() for path in own] == ["Mine."] * 6
