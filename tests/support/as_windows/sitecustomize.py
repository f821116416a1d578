"""With this folder on PYTHONPATH, h3's code finds none of the modules and calls that Windows lacks, and cannot
rename, replace or delete a file that its process has open or mapped.

Other libraries keep them. They go by the platform's name, and on Windows take a way of their own.
"""

import builtins
import errno
import mmap
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
NAMES = {
    os: "fork getpgid getuid killpg mkfifo posix_fadvise pread preadv sched_getaffinity setsid statvfs sysconf uname",
    signal: "SIGHUP SIGKILL SIGSTOP SIGUSR1 alarm",
    socket: "AF_UNIX",
    mmap: " ".join(name for name in dir(mmap) if name.startswith(("MADV_", "MAP_", "PROT_"))),
}


def called_by_h3():
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "h3"


def guarded_import(name, *more, real=builtins.__import__, **named):
    if name in MODULES and called_by_h3():
        raise ModuleNotFoundError(f"No module named {name!r}")
    module = real(name, *more, **named)
    if name == "torch.distributed" and called_by_h3():
        vars(sys.modules[name]).pop("HashStore", None)
    return module


def guarded_attribute(hidden, name):
    if name not in hidden or called_by_h3():
        raise AttributeError(name)
    return hidden[name]


def held_files():
    with open("/proc/self/maps", "rb") as maps:  # noqa: PTH123
        held = {os.fsdecode(line.split(None, 5)[-1].rstrip()) for line in maps}
    for number in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with suppress(OSError):
            held.add(os.readlink(f"/proc/self/fd/{number}"))  # noqa: PTH115
    return held


def refuse_open_files(event, arguments):
    if event not in ("os.rename", "os.remove"):
        return
    frame = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__", "").partition(".")[0] != "h3":
        return
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if os.path.realpath(path) in held_files():
            error = PermissionError(errno.EACCES, "The file is being used by another process", path)
            error.winerror = 32
            raise error


sys.addaudithook(refuse_open_files)
builtins.__import__ = guarded_import
socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)  # it would look for the name that is hidden below
for module, names in NAMES.items():
    hidden = {name: vars(module).pop(name) for name in names.split() if hasattr(module, name)}
    module.__getattr__ = partial(guarded_attribute, hidden)
