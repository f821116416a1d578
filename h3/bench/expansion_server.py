"""A real OpenAI-compatible server for `h3 bench expansion`: `transformers serve`, on loopback."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

from h3.errors import H3Error

START_UP = 300  # seconds, the model's download included


@contextmanager
def serving(model: str) -> Iterator[str]:
    """Yield the address of a server that runs `model`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--dtype", "float32"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + START_UP
            while not _healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise H3Error("`transformers serve` did not start.")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _healthy(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
    except OSError:
        return False
