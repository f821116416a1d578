"""The endpoints that gradio_client calls. They use the same queue as everything else."""

import asyncio
import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.processing_utils import save_file_to_cache
from gradio.utils import get_upload_folder

from h3.errors import H3Error
from h3.request import SAMPLERS
from h3.serve.service import Service
from h3.serve.uploads import chunks


def add_endpoints(service: Service) -> None:
    """Call inside the page's Blocks."""
    catalogue = service.catalogue

    def fields(prompt: str, first: Any, last: Any, references: Any, seconds: float, aspect: str) -> dict[str, Any]:
        def keep(path: str) -> str:
            with Path(path).open("rb") as file:  # Gradio has checked that this is one of its uploads
                return service.uploads.uri(service.uploads.add(chunks(file), path))

        media = {"first_frame": first and keep(first), "last_frame": last and keep(last)}
        media["references"] = [keep(path) for path in references or []]
        return {"prompt": prompt, "seconds": seconds, "aspect": aspect, **media}

    def expand(
        prompt: str,
        first_frame: Any = None,
        last_frame: Any = None,
        references: Any = None,
        seconds: float = 5,
        aspect: str = "auto",
    ) -> str:
        """Rewrite a few words as H3's structured prompt."""
        with _plainly():
            return service.expand(fields(prompt, first_frame, last_frame, references, seconds, aspect)).prompt

    async def generate(
        prompt: str,
        first_frame: Any = None,
        last_frame: Any = None,
        references: Any = None,
        seconds: float = 5,
        aspect: str = "auto",
        preset: str | None = None,
        steps: int | None = None,
        seed: int | None = None,
        loras: list[str] | None = None,
        sampler: str | None = None,
    ) -> str:
        """Make a clip and return its MP4."""

        def submit() -> str:
            given = fields(prompt, first_frame, last_frame, references, seconds, aspect)
            given |= {"steps": steps, "seed": seed, "loras": loras, "sampler": sampler}
            return service.submit(given, preset)[0].id

        with _plainly():
            job_id = await asyncio.to_thread(submit)
            while (job := service.store.get(job_id)).active:
                await asyncio.sleep(0.2)
            if job.state != "completed":
                raise H3Error(job.error or "The job was cancelled.")
        # Gradio serves only what is in its own folder.
        return await asyncio.to_thread(save_file_to_cache, service.clips.file(job_id, 0), get_upload_folder())

    with gr.Column(visible=False):
        shared = [
            gr.Textbox(label="prompt"),
            gr.File(label="first_frame"),
            gr.File(label="last_frame"),
            gr.File(label="references", file_count="multiple"),
            gr.Number(5, label="seconds"),
            gr.Textbox("auto", label="aspect"),
        ]
        more = [
            gr.Dropdown(catalogue.presets, value=catalogue.preset, label="preset"),
            gr.Number(None, label="steps", precision=0),
            gr.Number(None, label="seed", precision=0),
            gr.JSON(label="loras"),
            gr.Dropdown(SAMPLERS, value=None, label="sampler"),
        ]
        gr.Button().click(generate, shared + more, gr.File(label="clip"), api_name="generate", concurrency_limit=None)
        gr.Button().click(expand, shared, gr.Textbox(label="expanded"), api_name="expand")


@contextmanager
def _plainly() -> Iterator[None]:
    """Gradio hides the message of any other exception than its own."""
    try:
        yield
    except H3Error as error:
        raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from None
