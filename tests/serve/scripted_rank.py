"""Stands in for a rank, without torch. The prompt says how it behaves."""

import os
import shutil
import signal
import time

from h3.events import Progress
from h3.serve.rank_messages import (
    Answer,
    Broken,
    Expanded,
    ExpandTask,
    ExportTask,
    Generated,
    ProgressNews,
    Refused,
    Started,
)
from h3.serve.worker import explain
from h3.serve.worker_link import Link


def run_rank(folder, rank, ranks, incoming, outgoing):
    """While `folder` has a file "broken" it fails to start, and while it has "hold" no take ends."""
    link = Link(incoming, outgoing)
    link.next_task()
    if (folder / "broken").exists():
        link.send(Broken(error="The card has fallen off the bus."))
        time.sleep(60)
    link.send(Started(card="Stub", memory=None))
    while True:
        task = link.next_task()
        if isinstance(task, ExpandTask):
            link.send(Expanded(prompt=task.request.prompt.upper(), source="model", warnings=[]))
            continue
        if isinstance(task, ExportTask):  # it fails to make a GIF, and copies the latents for anything else
            shutil.copy(task.latents, task.target)
            link.send(Refused(error="No GIF today.") if task.target.endswith(".gif") else Answer())
            continue
        link.send(ProgressNews(progress=Progress("denoise", 0, 2, 0)))
        while (folder / "hold").exists() and not link.is_set():
            time.sleep(0.01)
        match getattr(task.request, "prompt", None):
            case _ if link.is_set():
                link.send(Refused(error="Cancelled.", cancelled=True))
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exhaust":
                link.send(Broken(error=explain(RuntimeError("CUDA out of memory. Tried to allocate 2 GiB."))))
            case "abort":  # as a rank's watchdog does
                link.send(Broken(error="Rank 1 has been silent for 120 s."))
                os._exit(1)
            case "refuse":
                link.send(Refused(error="Step 1 gave NaN."))
            case _:
                task.files["video"].parent.mkdir(exist_ok=True)
                task.files["video"].write_text(task.settings.model_dump_json())
                link.send(Generated(timings={"denoise": 1, "decode": 1}, warnings=[], peak_bytes=2**20))
