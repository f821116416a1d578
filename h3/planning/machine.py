"""The card and the memory that a plan is made for. No torch, and no CUDA context."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    card: str | None = None
    capability: tuple[int, int] = (0, 0)
    gpu_bytes: int | None = None  # that a process may use, its CUDA context included
    host_bytes: int | None = None

    @classmethod
    def detect(cls, *, idle: bool = False) -> "Machine":
        """The first visible card, and what is free now; or, if `idle`, what would be with nothing else running."""
        host = _host_limit() if idle else host_available(own=False)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
        query = f"--query-gpu=name,compute_cap,memory.{'total' if idle else 'free'}"
        try:
            command = ["nvidia-smi", f"--id={visible}", query, "--format=csv,noheader,nounits"]
            line = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
            name, capability, mebibytes = line.strip().rsplit(", ", 2)
            major, minor = map(int, capability.split("."))
            # A card that shares the host's memory has no figure of its own.
            return cls(name, (major, minor), int(mebibytes) << 20 if mebibytes.isdigit() else host, host)
        except (OSError, subprocess.SubprocessError, ValueError):
            return cls(host_bytes=host)


def host_available(*, own: bool) -> int:
    """With `own`, what this process holds beside the page cache counts as available."""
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
    """A container sees the whole host's memory, and is killed at its own limit."""
    try:
        return int((_CGROUP / name).read_text())
    except (OSError, ValueError):
        return None
