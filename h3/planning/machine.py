"""The card and the memory that a plan is made for. No torch, and no CUDA context."""

import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from h3.config.settings import Settings
from h3.errors import InputError

GIB = 1 << 30
CONTEXT = 3 * GIB // 4  # GPU memory that CUDA itself takes, with the kernels of the libraries that we use

_CGROUP = Path("/sys/fs/cgroup")
# NCCL's buffers on each GPU: a base, and more for each other GPU of the job, up to 7. That makes 3.1 GiB for 8 GPUs,
# which is what its first all-to-all takes on H100s with NVLink (https://github.com/NVIDIA/nccl/issues/1685).
_NCCL, _NCCL_PER_PEER = 0.3 * GIB, 0.4 * GIB
_PINNABLE_ON_WINDOWS = 0.4  # of all the host's memory. Windows refuses to pin past about half


@dataclass(frozen=True)
class Machine:
    card: str | None = None
    capability: tuple[int, int] = (0, 0)
    gpu_bytes: int | None = None  # that a process may use, its `gpu_overhead` included
    host_bytes: int | None = None
    cpu: bool = False  # the job runs on the CPU. With neither this nor a card, the plan is for a card of any size
    gpus: int = 1  # ranks that share a job
    on_host: int | None = None  # ranks that share this host's memory, if not `gpus`
    unified: bool = False  # the GPU has no memory of its own and uses the host's, as in a DGX Spark

    @classmethod
    def detect(cls, device: str | None = None, *, gpus: int = 1, idle: bool = False) -> "Machine":
        """Describe the device that a run would use, with the memory free now or, if `idle`, all of its memory."""
        if not (named := re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", device or "cuda")):
            raise InputError(f"The device must be cpu, cuda or cuda:N, not {device!r}.")
        host, index = host_total() if idle else host_available(own=False), int(named[1] or 0)
        if device == "cpu":
            return cls(host_bytes=host, cpu=True, gpus=gpus)
        try:
            listed = os.environ.get("CUDA_VISIBLE_DEVICES")
            visible = index if listed is None else listed.split(",")[index].strip()
            line = ask_driver(f"name,compute_cap,memory.{'total' if idle else 'free'}", visible)
            name, capability, mebibytes = line.rsplit(", ", 2)
            major, minor = map(int, capability.split("."))
            unified = not mebibytes.isdigit()  # such a card has no figure of its own
            return cls(
                name, (major, minor), host if unified else int(mebibytes) << 20, host, gpus=gpus, unified=unified
            )
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            return cls(host_bytes=host, cpu=device is None, gpus=gpus)

    @property
    def pinnable(self) -> float:
        """The most bytes of blocks to pin. With unified memory none: they would take the room of resident ones."""
        if self.unified:
            return 0
        return _PINNABLE_ON_WINDOWS * host_total() if sys.platform == "win32" else math.inf

    def activation_bytes(self, settings: Settings) -> int:
        return 4 if settings.dtype == "float32" or (settings.dtype == "auto" and self.cpu) else 2


def gpu_overhead(gpus: int) -> int:
    """The bytes on each of a job's GPUs that torch's allocator never sees: CUDA's context, and NCCL's buffers."""
    return CONTEXT + (int(_NCCL + _NCCL_PER_PEER * min(gpus - 1, 7)) if gpus > 1 else 0)


def ask_driver(fields: str, card: int | str = 0) -> str:
    """nvidia-smi's values for these fields, joined by ", ". Raises OSError or SubprocessError if it has none."""
    command = ["nvidia-smi", f"--id={card}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode(errors="replace").strip()


def host_available(*, own: bool) -> int:
    """Free host memory in bytes, within any container's limit. With `own`, plus what this process holds itself."""
    available = psutil.virtual_memory().available
    if (limit := _cgroup_number("memory.max")) and (stat := _CGROUP / "memory.stat").exists():
        used = dict(line.split() for line in stat.read_text().splitlines())
        available = min(available, limit - int(used.get("anon", 0)) - int(used.get("shmem", 0)))
    memory = psutil.Process().memory_info()
    return available + (memory.rss - getattr(memory, "shared", 0) if own else 0)


def host_total() -> int:
    """All the host's memory in bytes, or the container's."""
    total = psutil.virtual_memory().total
    return min(total, _cgroup_number("memory.max") or total)


def _cgroup_number(name: str) -> int | None:
    """A limit from the cgroup, or None. psutil reports the whole host's memory, but a container dies at its own."""
    try:
        return int((_CGROUP / name).read_text())
    except (OSError, ValueError):
        return None
