"""One rank of the server's group. It takes tasks until the server kills it, or goes."""

import logging
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

import numpy as np

from h3.errors import Cancelled, DecodeError, H3Error, one_line
from h3.events import Monitor, Progress
from h3.request import Request
from h3.serve.rank_messages import (
    Answer,
    Broken,
    Expanded,
    ExpandTask,
    ExportTask,
    Generated,
    GenerateTask,
    Meeting,
    PreviewNews,
    ProgressNews,
    Refused,
    Started,
    StartTask,
)
from h3.serve.worker_link import Link

if TYPE_CHECKING:
    from torch import Tensor

    from h3.parallel import World
    from h3.pipeline import Pipeline
    from h3.stages.preview import Preview, TinyPreview

log = logging.getLogger(__name__)

_PREVIEW_EVERY = 0.5  # seconds at least


class Worker:
    def __init__(self, pipeline: "Pipeline", link: Link) -> None:
        self._pipeline, self._link, self._leads = pipeline, link, pipeline.world.rank == 0
        self._preview: Preview | TinyPreview | None = None
        self._previewed = 0.0
        self._encoder = ThreadPoolExecutor(1)  # makes the preview's JPEG while the next step runs

    def run(self) -> None:
        while True:
            task: GenerateTask | ExportTask | ExpandTask = self._link.next_task()
            self._pipeline.settings = task.settings
            try:
                match task:
                    case GenerateTask():
                        answer = self._generate(task)
                    case ExportTask():
                        answer = self._export(task)
                    case ExpandTask():
                        answer = self._expand(task.request)
            except H3Error as error:
                # Every rank has raised this one. Only a failed decode may leave the GPU unusable.
                if isinstance(error, DecodeError):
                    raise
                answer = Refused(error=str(error), cancelled=isinstance(error, Cancelled))
            self._encoder.submit(self._link.send, answer).result()  # behind this task's last preview

    def _generate(self, task: GenerateTask) -> Answer:
        import torch

        from h3.serve.take_files import finish_files, order_of, used_by

        device = self._pipeline.models.device
        if self._leads and self._preview is None:
            self._fit_preview()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        self._previewed = 0.0
        with self._pipeline.world.job():
            order = order_of(task, self._pipeline.stages(Monitor(self._report if self._leads else None, self._link)))
        clip = self._pipeline.run(
            order,
            output=task.files["video"],
            keep_latents=True,
            on_progress=self._report if self._leads else None,
            cancel=self._link,
            on_estimate=self._show if self._preview else None,
        )
        if self._leads:
            finish_files(clip, task.files)
        peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None
        return Generated(timings=clip.timings, warnings=list(clip.warnings), peak_bytes=peak, used=used_by(clip))

    def _export(self, task: ExportTask) -> Answer:
        from h3.latents import Latents

        with self._pipeline.world.job():
            latents = Latents.load(task.latents)
        report = self._report if self._leads else None
        self._pipeline.decode(
            latents, output=task.target, lossless=task.lossless, on_progress=report, cancel=self._link
        )
        return Answer()

    def _expand(self, request: Request) -> Answer:
        from h3.expansion import Expander, runs_here
        from h3.inputs import prepare_inputs

        if not self._leads:
            return Answer()
        if runs_here(self._pipeline.settings.expansion, request.prompt):
            self._pipeline.models.release()  # the language model takes what is free on the card
        inputs = prepare_inputs(request, self._pipeline.models.configs.geometry)
        expander, monitor = Expander(self._pipeline.settings.expansion), Monitor(self._report, self._link)
        try:
            made = expander.expand(request.prompt, inputs, seed=request.seed or 0, monitor=monitor)
            return Expanded(prompt=made.prompt, source=made.source, warnings=made.warnings)
        finally:
            expander.release()

    def _fit_preview(self) -> None:
        """Before the first job, while the GPU is empty. A clip can do without a preview, so this fails nothing."""
        import torch

        from h3.stages.preview import Preview, TinyPreview

        models = self._pipeline.models
        if tiny := TinyPreview.find(models.configs):
            self._preview = tiny
            return
        try:
            with torch.no_grad():
                models.open("vae", monitor=Monitor(self._report, self._link))
                vae, tensors = models.video_vae, models.tensors["vae"]
                self._preview = Preview.fit(lambda frames: vae.encode(frames, tensors), models.configs.geometry)
        except (H3Error, torch.OutOfMemoryError) as error:
            log.warning("No live preview for this clip: %s", one_line(error))

    def _report(self, progress: Progress) -> None:
        self._link.send(ProgressNews(progress=progress))

    def _show(self, step: int, latents: "Tensor") -> None:
        from h3.stages.preview import film_strip

        def send(frames: np.ndarray) -> None:
            self._link.send(PreviewNews(jpeg=film_strip(frames), frames=len(frames)))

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


def run_rank(rank: int, ranks: int, incoming: Connection, outgoing: Connection) -> None:
    link = Link(incoming, outgoing)  # before the slow imports, so that a rank never outlives the server
    if hasattr(os, "setsid"):  # a signal to the server's process group must not look like a rank's failure
        os.setsid()
    os.environ.pop("H3_API_KEY", None)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("h3").setLevel(logging.ERROR if rank else logging.INFO)
    start: StartTask = link.next_task()

    def give_up(error: Exception) -> None:
        """Say why, and wait to be killed: a rank that left now would look like the cause of the others' failure."""
        log.error("Rank %s failed", rank, exc_info=not isinstance(error, H3Error))
        link.send(Broken(error=explain(error)))
        threading.Event().wait()

    try:
        import torch

        from h3.pipeline import Pipeline

        with _join(rank, ranks, start.device, link) as world:
            try:
                pipeline = Pipeline.from_pretrained(start.model, start.settings, world=world)
                device = pipeline.models.device
                gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
                link.send(Started(card=gpu.name if gpu else "CPU", memory=gpu.total_memory if gpu else None))
                Worker(pipeline, link).run()
            except Exception as error:
                give_up(error)
    except Exception as error:
        give_up(error)


def _join(rank: int, ranks: int, device: str | None, link: Link) -> AbstractContextManager["World"]:
    import torch

    from h3.parallel.joining import RankPlace, alone, host_store, reach_store, take_place

    if ranks == 1:
        return alone(None, device)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    if rank == 0:
        store = host_store()
        link.send(Meeting(port=store.port))
    meeting: Meeting = link.next_task()
    return take_place(
        reach_store(meeting.port) if rank else store,
        RankPlace(rank, ranks, rank, ranks),
        None,
        device,
        on_abort=lambda cause: link.send(Broken(error=cause)),
    )
