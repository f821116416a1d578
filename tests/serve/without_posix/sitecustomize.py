"""With this folder on PYTHONPATH, Python lacks the modules and calls that it lacks on Windows."""

import importlib
import os
import signal
import socket
import sys
from functools import partial

# These choose their POSIX half by the platform's name, and have a Windows half of their own. They load first.
for name in ("asyncio", "ctypes", "multiprocessing.popen_spawn_posix", "multiprocessing.resource_tracker", "psutil"):
    importlib.import_module(name)
socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)  # Windows has its own, over TCP

for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[name] = None
for name in "fork forkpty getpgid getuid geteuid killpg mkfifo setpgid setsid WIFSIGNALED WTERMSIG".split():  # noqa: SIM905
    delattr(os, name)
del socket.AF_UNIX, signal.SIGHUP, signal.SIGSTOP, signal.SIGUSR1, signal.alarm
