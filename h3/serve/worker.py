"""One rank of the server's group: `torchrun -m h3.serve.worker SOCKET`. Messages are JSON, one to a line.

In:  start, generate, expand, cancel.  Out: hello, progress and preview (rank 0), then one of done, refused or broken.
"""

import base64
import json
import logging
import os
import queue
import re
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from h3.config.settings import Settings
from h3.errors import Cancelled, DecodeError, H3Error, one_line
from h3.events import Monitor, Progress
from h3.request import Request

if TYPE_CHECKING:
    from torch import Tensor

    from h3.pipeline import Pipeline
    from h3.stages.preview import Preview

log = logging.getLogger("h3.serve.worker")

Message = dict[str, Any]

_PREVIEW_EVERY = 0.5  # seconds at least
_POSTER_SIDE = 480


class Link:
    """The socket to the server, and the cancel flag of the task in hand."""

    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        self._sending = threading.Lock()  # a download reports from its own threads
        self._tasks: queue.Queue[Message] = queue.Queue()
        self._cancel = threading.Event()
        self.send(rank=int(os.environ["RANK"]), pid=os.getpid())
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, **message: Any) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def next_task(self) -> Message:
        return self._tasks.get()

    def is_set(self) -> bool:
        return self._cancel.is_set()

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            for line in self._socket.makefile("rb"):
                message = json.loads(line)
                if message["do"] == "cancel":
                    self._cancel.set()
                else:
                    self._cancel.clear()  # one that came too late for the task before
                    self._tasks.put(message)
        os._exit(1)  # the server has gone, and nothing else would free this GPU


class Worker:
    def __init__(self, pipeline: "Pipeline", link: Link) -> None:
        self._pipeline, self._link, self._leads = pipeline, link, pipeline.world.rank == 0
        self._preview: Preview | None = None
        self._previewed = 0.0
        self._encoder = ThreadPoolExecutor(1)  # makes the preview's JPEG while the next step runs

    def run(self) -> None:
        while True:
            task = self._link.next_task()
            request, self._pipeline.settings = Request(**task["request"]), Settings(**task["settings"])
            try:
                made = self._expand(request) if task["do"] == "expand" else self._generate(request, task["files"])
            except H3Error as error:
                # Every rank has raised this one. Only a failed decode may leave the GPU unusable.
                if isinstance(error, DecodeError):
                    raise
                answer = {"say": "refused", "error": str(error), "cancelled": isinstance(error, Cancelled)}
            else:
                answer = {"say": "done", **made}
            self._encoder.submit(self._link.send, **answer).result()  # behind this task's last preview

    def _generate(self, request: Request, files: dict[str, str]) -> Message:
        import torch

        device = self._pipeline.models.device
        if self._leads and self._preview is None:
            self._fit_preview()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        self._previewed = 0.0
        clip = self._pipeline.generate(
            request,
            output=files["video"],
            on_progress=self._report if self._leads else None,
            cancel=self._link,
            on_estimate=self._show if self._preview else None,
        )
        if self._leads:
            Image.fromarray(clip.frames[-1]).save(files["last_frame"], compress_level=1)
            poster = Image.fromarray(clip.frames[len(clip.frames) // 2])
            poster.thumbnail((_POSTER_SIDE, _POSTER_SIDE))
            poster.save(files["thumbnail"], quality=85)
        peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None
        return {"timings": clip.timings, "warnings": clip.warnings, "peak_bytes": peak}

    def _expand(self, request: Request) -> Message:
        from h3.expansion import Expander
        from h3.inputs import prepare_inputs

        if not self._leads:
            return {}
        inputs = prepare_inputs(request, self._pipeline.models.configs.geometry)
        expander, monitor = Expander(self._pipeline.settings.expansion), Monitor(self._report, self._link)
        try:
            return asdict(expander.expand(request.prompt, inputs, seed=request.seed or 0, monitor=monitor))
        finally:
            expander.release()

    def _fit_preview(self) -> None:
        """Before the first job, while the GPU is empty. A clip can do without a preview, so this fails nothing."""
        import torch

        from h3.stages.preview import Preview

        models = self._pipeline.models
        try:
            with torch.no_grad():
                models.open("vae", monitor=Monitor(self._report, self._link))
                vae, tensors = models.video_vae, models.tensors["vae"]
                self._preview = Preview.fit(lambda frames: vae.encode(frames, tensors), models.configs.geometry)
        except (H3Error, torch.OutOfMemoryError) as error:
            log.warning("No live preview for this clip: %s", one_line(error))

    def _report(self, progress: Progress) -> None:
        self._link.send(say="progress", **asdict(progress))

    def _show(self, step: int, latents: "Tensor") -> None:
        from h3.stages.preview import film_strip

        def send(frames: np.ndarray) -> None:
            self._link.send(say="preview", frames=len(frames), jpeg=base64.b64encode(film_strip(frames)).decode())

        if self._preview and time.monotonic() - self._previewed >= _PREVIEW_EVERY:
            self._encoder.submit(send, self._preview.frames(latents))
            self._previewed = time.monotonic()


def explain(error: Exception) -> str:
    if isinstance(error, DecodeError):
        return str(error)
    if re.search("out of memory|allocate memory|ALLOC_FAILED", str(error), re.IGNORECASE) or isinstance(
        error, MemoryError
    ):
        return "Out of memory. Try a shorter clip, a smaller size or fewer references."
    return one_line(error) if isinstance(error, H3Error) else f"{type(error).__name__}: {one_line(error)}"


def _loopback_store() -> object:
    """Left to itself, torch listens for ranks on every interface. `join` shares the store that is on its port."""
    from torch.distributed import TCPStore

    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server((host, port))
    return TCPStore(
        host, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )


def main(address: str) -> None:
    link = Link(address)  # before the slow imports, so that a rank never outlives the server
    logging.basicConfig(format="%(message)s")
    logging.getLogger("h3").setLevel(logging.INFO if os.environ["RANK"] == "0" else logging.ERROR)
    start = link.next_task()

    import torch

    _store = _loopback_store() if os.environ["RANK"] == "0" else None  # lives as long as this process

    from h3.parallel import join
    from h3.pipeline import Pipeline

    def give_up(error: Exception) -> None:
        """Say why, and wait to be killed: a rank that left now would look like the cause of the others' failure."""
        log.error("Rank %s failed", os.environ["RANK"], exc_info=not isinstance(error, H3Error))
        link.send(say="broken", error=explain(error))
        threading.Event().wait()

    try:
        with join(device=start["device"]) as world:
            try:
                pipeline = Pipeline.from_pretrained(start["model"], Settings(**start["settings"]), world=world)
                device = pipeline.models.device
                gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
                link.send(say="done", card=gpu.name if gpu else "CPU", memory=gpu.total_memory if gpu else None)
                Worker(pipeline, link).run()
            except Exception as error:
                give_up(error)
    except Exception as error:
        give_up(error)


if __name__ == "__main__":
    main(sys.argv[1])
