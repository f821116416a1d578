"""With this folder on PYTHONPATH, h3's code finds none of the modules and calls that Windows lacks.

Other libraries keep them. They go by the platform's name, and on Windows take a way of their own.
"""

import builtins
import os
import signal
import socket
import sys
from functools import partial

MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
NAMES = {
    os: "fork getpgid getuid killpg mkfifo posix_fadvise pread preadv sched_getaffinity setsid statvfs sysconf uname",
    signal: "SIGHUP SIGKILL SIGSTOP SIGUSR1 alarm",
    socket: "AF_UNIX",
}


def called_by_h3():
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "h3"


def guarded_import(name, *more, real=builtins.__import__, **named):
    if name in MODULES and called_by_h3():
        raise ModuleNotFoundError(f"No module named {name!r}")
    return real(name, *more, **named)


def guarded_attribute(hidden, name):
    if name not in hidden or called_by_h3():
        raise AttributeError(name)
    return hidden[name]


builtins.__import__ = guarded_import
socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)  # it would look for the name that is hidden below
for module, names in NAMES.items():
    hidden = {name: vars(module).pop(name) for name in names.split() if hasattr(module, name)}
    module.__getattr__ = partial(guarded_attribute, hidden)
