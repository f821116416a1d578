"""The card and the memory that a plan is made for. No torch, and no CUDA context."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from h3.config.settings import Settings
from h3.errors import InputError

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    card: str | None = None
    capability: tuple[int, int] = (0, 0)
    gpu_bytes: int | None = None  # that a process may use, its CUDA context included
    host_bytes: int | None = None
    cpu: bool = False  # the job runs on the CPU. With neither this nor a card, the plan is for a card of any size
    gpus: int = 1  # ranks that share a job
    on_host: int | None = None  # ranks that share this host's memory, if not `gpus`

    @classmethod
    def detect(cls, device: str | None = None, *, gpus: int = 1, idle: bool = False) -> "Machine":
        """Describe the device that a run would use, with the memory free now or, if `idle`, all of its memory."""
        if not (named := re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", device or "cuda")):
            raise InputError(f"The device must be cpu, cuda or cuda:N, not {device!r}.")
        host, index = _host_limit() if idle else host_available(own=False), int(named[1] or 0)
        if device == "cpu":
            return cls(host_bytes=host, cpu=True, gpus=gpus)
        query = f"--query-gpu=name,compute_cap,memory.{'total' if idle else 'free'}"
        try:
            listed = os.environ.get("CUDA_VISIBLE_DEVICES")
            visible = index if listed is None else listed.split(",")[index].strip()
            command = ["nvidia-smi", f"--id={visible}", query, "--format=csv,noheader,nounits"]
            line = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
            name, capability, mebibytes = line.strip().rsplit(", ", 2)
            major, minor = map(int, capability.split("."))
            # A card that shares the host's memory has no figure of its own.
            return cls(name, (major, minor), int(mebibytes) << 20 if mebibytes.isdigit() else host, host, gpus=gpus)
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            return cls(host_bytes=host, cpu=device is None, gpus=gpus)

    def activation_bytes(self, settings: Settings) -> int:
        return 4 if settings.dtype == "float32" or (settings.dtype == "auto" and self.cpu) else 2


def host_available(*, own: bool) -> int:
    """Free host memory in bytes, within any container's limit. With `own`, plus what this process holds itself."""
    available = psutil.virtual_memory().available
    if (limit := _cgroup_number("memory.max")) and (stat := _CGROUP / "memory.stat").exists():
        used = dict(line.split() for line in stat.read_text().splitlines())
        available = min(available, limit - int(used.get("anon", 0)) - int(used.get("shmem", 0)))
    memory = psutil.Process().memory_info()
    return available + (memory.rss - getattr(memory, "shared", 0) if own else 0)


def _host_limit() -> int:
    total = psutil.virtual_memory().total
    return min(total, _cgroup_number("memory.max") or total)


def _cgroup_number(name: str) -> int | None:
    """A limit from the cgroup, or None. psutil reports the whole host's memory, but a container dies at its own."""
    try:
        return int((_CGROUP / name).read_text())
    except (OSError, ValueError):
        return None
