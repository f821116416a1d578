"""A real `h3 serve` as a child process on loopback."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil

from h3.errors import H3Error

T = TypeVar("T")


class Server:
    def __init__(
        self, folder: Path, *flags: str, key: str | None = None, model: Sequence[str] = (), tree: Path | None = None
    ) -> None:
        """`model` has the flags of another model than the demo. `tree` is another checkout of h3 to run."""
        self.outputs, self.log, self.key = folder / "outputs", folder / "server.log", key
        self._flags = [*(model or ["--model", "demo", "--device", "cpu"]), "--outputs", str(self.outputs), *flags]
        self._tree, self._threads = tree, {} if model else {"OMP_NUM_THREADS": "1"}
        self.port = 0

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, *flags: str) -> None:
        """Returns when requests are answered, which is before the workers are up. A restart keeps the port."""
        command = [sys.executable, "-m", "h3", "serve", *self._flags, *flags, "--port", str(self.port)]
        environment = os.environ | {"H3_API_KEY": self.key or ""} | self._threads
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self._tree, env=environment, stdout=log, stderr=log)
        found = self.until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", self.log.read_text(errors="replace")))
        self.url, self.port = found[0], int(found[1])
        self.http = self.client()
        self.http.get("/health")

    def stop(self) -> None:
        family = self.family() if self.process.poll() is None else []
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        for process in family:
            with suppress(psutil.Error):
                process.kill()

    def client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def family(self) -> list[psutil.Process]:
        """The server and all that it has started."""
        server = psutil.Process(self.process.pid)
        return [server, *server.children(recursive=True)]

    def ranks(self) -> list[psutil.Process]:
        """In rank order. The server's one other child is multiprocessing's resource tracker."""
        children = psutil.Process(self.process.pid).children()
        ranks = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
        return sorted(ranks, key=lambda rank: (rank.create_time(), rank.pid))

    def until(self, look: Callable[[], T | None], seconds: float = 300) -> T:
        deadline = time.monotonic() + seconds
        while not (found := look()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise H3Error(f"Gave up waiting on the server. Its log ends: {self.log.read_text()[-3000:]}")
            time.sleep(0.1)
        return found

    def ready(self) -> None:
        self.until(lambda: self.http.get("/health").is_success)

    def video(self, job_id: str) -> dict[str, Any]:
        return self.http.get(f"/v1/videos/{job_id}").raise_for_status().json()

    def ended(self, job_id: str) -> dict[str, Any]:
        return self.until(lambda: video if (video := self.video(job_id))["completed_at"] else None)
