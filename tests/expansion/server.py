"""A stand-in chat server on loopback that gives scripted responses and keeps what it was sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.expansion.samples import SCRIPT, expand

HANG, DROP = object(), object()


def completion(content, finish="stop", **message):
    return 200, {
        "choices": [{"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}]
    }


GOOD = completion(SCRIPT)


def failure(message, **more):
    return {"type": "error", "error": {"message": message, **more}}


def ask(server, *script, **settings):
    server.script = list(script)
    return expand(**{"model": "m", "url": server.url, **settings})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        server.headers.append({name.lower(): value for name, value in self.headers.items()} | {"path": self.path})
        response = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        response = response(server.bodies[-1]) if callable(response) else response
        if response is HANG and not self.rfile.read(1):
            server.hung_up.set()
        if response in (HANG, DROP):
            return
        status, body, *headers = response
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in [("content-length", len(data)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def serve():
    """Set `.script` to responses: (status, body, *headers), HANG, DROP or a function of the body. The last repeats."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.script, server.bodies, server.headers, server.hung_up = [], [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
