"""A Hub of our own on loopback, with commits, redirects and ranges, for the real Hub client to talk to."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/(?P<kind>revision|tree)/(?P<revision>[^/]+))?")
_FILE = re.compile(r"(?P<cdn>/cdn)?/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # {repo: {commit: {name: bytes}}}, the newest last
        self.requests, self.fetched, self.sent, self.broken = [], [], 0, set()

    def commit(self, repo, changes):
        history = self.commits.setdefault(repo, {})
        commit = hashlib.sha1(f"{repo} {len(history)}".encode()).hexdigest()
        history[commit] = self.files(repo) | changes
        return commit

    def files(self, repo):
        return next(reversed(self.commits[repo].values()), {})

    @property
    def weights(self):
        return [name for name in self.fetched if name.endswith(".safetensors")]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        asked = _API.match(path) or _FILE.match(path)
        if not asked or not (history := hub.commits.get(asked["repo"])):
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        commit = list(history)[-1] if asked["revision"] in (None, "main") else asked["revision"]
        if (files := history.get(commit)) is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if asked.re is _API:
            tree = [{"type": "file", "path": n, "size": len(b), "oid": digest(b)} for n, b in files.items()]
            facts = {"id": asked["repo"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, {}, json.dumps(tree if asked["kind"] == "tree" else facts).encode())
        if (name := asked["name"]) not in files or name in hub.broken:
            return self.reply(404, {})
        headers = {"ETag": digest(files[name]), "X-Repo-Commit": commit}
        if self.command == "HEAD":
            return self.reply(200, headers, files[name])
        if name.endswith(".safetensors") and not asked["cdn"]:
            return self.reply(302, {"Location": f"{hub.url}/cdn{self.path}"})
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        hub.fetched.append(name)
        hub.sent += len(files[name]) - start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(files[name]) - 1}/{len(files[name])}"
        self.reply(206 if start else 200, headers, files[name][start:])

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(body):
    return hashlib.sha256(body).hexdigest()
