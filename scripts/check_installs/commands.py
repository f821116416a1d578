"""What a new user does with an installed h3, on the demo model."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PROMPT = "A red ball bounces to the right with a low tone"
SMALL = {"seconds": 1.6, "short_edge": 64, "steps": 2}
KEY = "only-for-this-check"
PATIENCE = 900  # seconds for anything; Python compiles what it imports on the first run


def use_commands(h3: Path, folder: Path) -> Iterator[str]:
    """Yields the name of each command, once it has worked."""

    def run(*arguments: str) -> None:
        done = subprocess.run([h3, *arguments, "--model", "demo"], cwd=folder, capture_output=True, timeout=PATIENCE)
        require(done.returncode == 0, f"h3 {arguments[0]} failed:\n{done.stderr.decode()}")

    folder.mkdir()
    run("generate", PROMPT, *(f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()), "-o", "a.mp4")
    require_clip((folder / "a.mp4").read_bytes(), PROMPT)
    yield "generate"

    run("edit", "a.mp4", "A blue square", "--during", "0.8-1.2", "--steps", "2", "-o", "b.mp4")
    require_clip((folder / "b.mp4").read_bytes(), "A blue square")
    yield "edit"

    jobs = [{"id": colour, "prompt": f"A {colour} circle"} | SMALL for colour in ("red", "green")]
    (folder / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    run("batch", "jobs.jsonl", "--out-dir", "clips")
    for job in jobs:
        require_clip((folder / f"clips/{job['id']}.mp4").read_bytes(), str(job["prompt"]))
    yield "batch"

    with serving([h3, "serve"], dict(os.environ) | on_loopback(), cwd=folder) as url:
        use_server(url)
    yield "serve"


def require(truth: object, complaint: str) -> None:
    if not truth:
        raise RuntimeError(complaint)


def require_clip(content: bytes, prompt: str) -> None:
    """An MP4 with an H.264 track, an AAC track, and a record that holds the prompt."""
    missing = [part for part in (b"ftyp", b"avc1", b"mp4a", prompt.encode()) if part not in content]
    require(not missing, f"The clip lacks {missing}.")


def on_loopback() -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"H3_HOST": "127.0.0.1", "H3_PORT": str(free.getsockname()[1]), "H3_API_KEY": KEY}


def wait_for(look: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not look():
        require(time.monotonic() < deadline, f"Gave up waiting for {what}.")
        time.sleep(1)


def fetch(url: str, body: object = None) -> bytes:
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as reply:
        return reply.read()


@contextmanager
def serving(command: Sequence[str | Path], environment: dict[str, str], **how: Any) -> Iterator[str]:
    """Gives the server's address once its workers are up."""
    url = f"http://127.0.0.1:{environment['H3_PORT']}"

    def healthy() -> bytes | None:
        require(server.poll() is None, "The server has ended.")
        try:
            return fetch(f"{url}/health")
        except OSError:
            return None

    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([*command, "--model", "demo"], env=environment, stdout=log, stderr=log, **how) as server,
    ):
        try:
            wait_for(healthy, "the server")
            yield url
        except Exception as error:
            error.add_note(f"The server's log:\n{Path(log.name).read_text()}")
            raise
        finally:
            server.terminate()


def use_server(url: str) -> None:
    """The studio's page and the script that it names are served, and a job becomes a clip."""
    script = re.search(r"studio/static/[\w/]+\.js", fetch(url).decode())
    require(script and fetch(f"{url}/{script[0]}"), "The studio has no script.")
    job = f"{url}/v1/videos/{json.loads(fetch(f'{url}/v1/videos', {'prompt': PROMPT} | SMALL))['id']}"
    wait_for(lambda: json.loads(fetch(job))["completed_at"], "the job")
    require(not (error := json.loads(fetch(job))["error"]), f"The job failed: {error}")
    require_clip(fetch(f"{job}/content"), PROMPT)
