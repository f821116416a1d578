"""The command as a whole process, which starts and ends sooner than Python's defaults would have it."""

import atexit
import ctypes
import gc
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

# New objects between collections. At the usual 700, the collector walks torch's modules over and over as they load.
_YOUNG_OBJECTS = 100_000


def run_as_process(command: Callable[[], None]) -> None:
    """Exit with `command`'s status once threads and exit handlers have ended, and leave the freeing to the system.

    Taking torch's modules and tensors apart one by one would take seconds.
    """
    status: list[int] = []
    atexit.register(_leave, status)  # registered first, so it runs last
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        command()
    except SystemExit as ending:
        status += [ending.code] if isinstance(ending.code, int) else []
        raise
    status.append(0)


def _leave(status: list[int]) -> None:
    with suppress(OSError):  # Python's own exit then reports it
        if status:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status[0])


def wake_gpu(device: str | None) -> None:
    """Have the driver make the CUDA context while torch is being imported. Any fault is left for torch to report."""

    def wake(index: int) -> None:
        with suppress(OSError):
            driver, card = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
            if not driver.cuInit(0) and not driver.cuDeviceGet(ctypes.byref(card), index):
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), card)

    # Under torchrun, each rank has yet to learn which card is its own.
    if "RANK" not in os.environ and (named := re.fullmatch(r"cuda(?::(\d{1,4}))?", device or "cuda")):
        threading.Thread(target=wake, args=(int(named[1] or 0),), name="h3-wake").start()
