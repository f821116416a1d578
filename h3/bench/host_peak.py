"""The most host memory that this process holds beside the page cache. Linux only.

Another process reads it ten times a second, so that the work being timed never waits for Python's lock.
"""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


@contextmanager
def host_peak() -> Iterator[list[int]]:
    """When the block ends, the list holds the bytes."""
    peak: list[int] = []
    command = [sys.executable, "-m", __name__, str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
        yield peak
        peak.append(int(watcher.communicate()[0]))


def _own_bytes(process: psutil.Process) -> int:
    """All its pages but those of files. Pinned memory counts."""
    return sum(mapping.rss for mapping in process.memory_maps() if not Path(mapping.path).is_file())


if __name__ == "__main__":
    watched = psutil.Process(int(sys.argv[1]))
    most = _own_bytes(watched)
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        most = max(most, _own_bytes(watched))
    print(most)
