"""One group of worker processes under torchrun, and the socket to each."""

import json
import os
import queue
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from h3.errors import H3Error

Message = dict[str, Any]

TICK = 0.05  # seconds between looks at a cancel or a shutdown


class RanksLost(H3Error):
    """The group can take no more work, and must be replaced."""


class WorkerGroup:
    def __init__(self, size: int) -> None:
        self.size = size
        self._sockets: list[socket.socket] = []
        self._processes: dict[int, psutil.Process] = {}
        self._inbox: queue.Queue[tuple[int, Message]] = queue.Queue()
        self._torchrun: subprocess.Popen[bytes] | None = None
        self._private = tempfile.TemporaryDirectory(prefix="h3-", ignore_cleanup_errors=True)
        self._verdict = ""  # why the ranks' own watchdog stopped them

    def start(self, seconds: float, check: Callable[[], object]) -> None:
        """Return once every rank has connected. `check` is called while waiting, and may raise."""
        deadline = time.monotonic() + seconds
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"{self._private.name}/ranks")
            listener.listen(self.size)
            listener.settimeout(TICK)
            # In a session of its own, so that Ctrl-C reaches the server alone, which then keeps the running job.
            self._torchrun = subprocess.Popen(
                _command(self.size, address, self._private.name),
                env=_environment(self.size),
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            threading.Thread(target=self._relay, args=(self._torchrun.stderr,), name="h3-log", daemon=True).start()
            while len(self._sockets) < self.size:
                check()
                if (status := self._torchrun.poll()) is not None:
                    raise RanksLost(f"torchrun ended with status {status} before the workers were up.")
                if time.monotonic() > deadline:
                    raise RanksLost(f"The workers did not start within {seconds:g} s.")
                with suppress(TimeoutError):
                    self._sockets.append(connection := listener.accept()[0])
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 5, 0))
                    threading.Thread(target=self._listen, args=(connection,), name="h3-rank", daemon=True).start()

    def send(self, message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        for connection in self._sockets:
            # A frozen rank must not freeze the server too. One that misses a message misses its deadline.
            with suppress(OSError):
                connection.sendall(line)

    def receive(self) -> tuple[int, Message] | None:
        """The next message and its rank, or None after a tick."""
        try:
            rank, message = self._inbox.get(timeout=TICK)
        except queue.Empty:
            return None
        if message["say"] == "gone":
            raise RanksLost(message["error"])
        return rank, message

    def stop(self) -> None:
        """Kill the group, and wait until its GPU memory is free. Ranks hold nothing that needs saving."""
        if self._torchrun is None:
            return
        doomed = set(self._processes.values())
        with suppress(psutil.Error):
            if self._torchrun.poll() is None:
                doomed.update(psutil.Process(self._torchrun.pid).children(recursive=True))
        self._torchrun.kill()
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        self._torchrun.wait()
        deadline = time.monotonic() + 30
        while any(map(_alive, doomed)) and time.monotonic() < deadline:
            time.sleep(TICK)
        for connection in self._sockets:
            connection.close()
        self._private.cleanup()

    def _listen(self, connection: socket.socket) -> None:
        rank = -1
        with suppress(OSError, ValueError, psutil.Error), connection.makefile("rb") as lines:
            hello = json.loads(lines.readline())
            rank = hello["rank"]
            self._processes[rank] = psutil.Process(hello["pid"])
            for line in lines:
                self._inbox.put((rank, json.loads(line)))
        self._inbox.put((rank, {"say": "gone", "error": self._fate(rank)}))

    def _relay(self, log: IO[bytes]) -> None:
        with log:
            for line in log:
                text = line.decode(errors="replace")
                if verdict := re.match(r"error: rank \d+ stops: (.+)", text):
                    self._verdict = verdict[1]
                with suppress(OSError, ValueError):
                    print(text, end="", file=sys.stderr, flush=True)

    def _fate(self, rank: int) -> str:
        """Until torchrun collects a dead rank, Linux shows its wait status."""
        with suppress(OSError, KeyError, ValueError):
            status = int(Path(f"/proc/{self._processes[rank].pid}/stat").read_text().split()[-1])
            if os.WIFSIGNALED(status):
                name = signal.Signals(os.WTERMSIG(status)).name
                hint = ", which is what Linux sends when memory runs out" if name == "SIGKILL" else ""
                return f"Worker {rank} died of {name}{hint}."
        return self._verdict or f"Worker {rank} died. The server's log may say why."


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def _command(size: int, address: str, folder: str) -> list[str]:
    # torchrun's TCP stores would listen on every interface. It meets through a file, and rank 0 hosts the ranks' store.
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/meeting"]
    group = [
        "--nnodes=1",
        f"--nproc-per-node={size}",
        "--max-restarts=0",
        "--local-addr=127.0.0.1",
        f"--log-dir={folder}",
    ]
    return [sys.executable, "-m", "torch.distributed.run", *rendezvous, *group, "-m", "h3.serve.worker", address]


def _environment(size: int) -> dict[str, str]:
    defaults = {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // size)),  # torchrun's own choice is 1
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    environment = defaults | {name: value for name, value in os.environ.items() if name != "H3_API_KEY"}
    # `python app.py` works from a checkout that was never installed, whatever the current folder.
    if ((root := Path(__file__).parents[2]) / "app.py").exists():
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    return environment
