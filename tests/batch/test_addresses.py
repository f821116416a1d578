import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from h3 import InputError
from h3.batch.addresses import resolve
from h3.batch.named_jobs import read_jobs


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str({"/cut": 100, "/huge": 2**40}.get(self.path, 5)))
        self.end_headers()
        self.wfile.write(b"bytes")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_every_kind_of_address_gives_the_bytes(server, tmp_path):
    (tmp_path / "a b.png").write_bytes(b"bytes")
    local = ["a b.png", (tmp_path / "a b.png").as_uri(), "data:image/png;base64,Ynl0\nZXM=", "base64://Ynl0ZXM="]
    for uri in [*local, f"{server.url}/视频 1.mp4", f"{server.url}/%2e%2e%2f%2e%2e"] * 2:
        path = resolve(uri, folder=tmp_path, cache=tmp_path / "cache")
        assert path.read_bytes() == b"bytes" and path.resolve().is_relative_to(tmp_path.resolve())
    assert len(server.asked) == 2


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("/gone", "404"),
        ("/cut", "cut off"),
        ("/huge", "limit"),
        ("data:,%%", "cannot be read"),
        ("tar://a", "tar addr"),
    ],
)
def test_a_bad_address_leaves_no_file(server, tmp_path, uri, cause):
    with pytest.raises(InputError, match=cause):
        resolve(server.url + uri if uri.startswith("/") else uri, folder=tmp_path, cache=tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("task", ["t2va", "fl2va", "ref2va"])
def test_minimaxs_examples_are_job_files(task, server, reference_data, tmp_path):
    body = json.loads((reference_data / "requests" / f"{task}.json").read_bytes())
    for condition in body["conditions"]:
        condition["uri"] = server.url + urlsplit(condition["uri"]).path
    (tmp_path / "body.json").write_text(json.dumps(body, indent=2))
    (job,) = read_jobs(tmp_path / "body.json", tmp_path / "cache", {})
    assert job.request.task == task and len(server.asked) == len(body["conditions"])
