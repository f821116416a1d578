"""Stands in for torchrun and its one rank, without torch. The prompt says how it behaves."""

import os
import signal
import sys
import time
from pathlib import Path

from h3.serve.worker import Link, explain

os.environ["RANK"] = "0"
link = Link(sys.argv[1])
link.next_task()
if Path(sys.argv[2]).exists():
    link.send(say="broken", error="The card has fallen off the bus.")
    time.sleep(60)
link.send(say="done", card="Stub", memory=None)
while True:
    task = link.next_task()
    if task["do"] == "expand":
        link.send(say="done", prompt=task["request"]["prompt"].upper(), source="model", warnings=[])
        continue
    link.send(say="progress", stage="denoise", done=0, total=2, elapsed=0)
    match task["request"]["prompt"]:
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exhaust":
            link.send(say="broken", error=explain(RuntimeError("CUDA out of memory. Tried to allocate 2 GiB.")))
        case "refuse":
            link.send(say="refused", error="Step 1 gave NaN.", cancelled=False)
        case _:
            link.send(say="done", timings={"denoise": 1, "decode": 1}, warnings=[], peak_bytes=2**20)
