"""How long the studio's gallery takes to open and to search with 2,000 clips, in a browser, against a real server."""

import os
import random
import statistics
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from h3.bench.browser import chromium
from h3.bench.serve_process import Server
from h3.core.geometry import FPS, Geometry
from h3.errors import InputError
from h3.media import Mp4Writer
from h3.serve.clips import KINDS
from h3.serve.serve_options import ServeOptions
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob, Take

_CLIPS, _RUNS = 2000, 5
_WORDS = "red blue green circle square triangle moves bounces glides left right low high tone beep hum slowly".split()  # noqa: SIM905
_PROMPT_WORDS = 300  # about as long as an expanded prompt

# Resolves, with the page's clock in ms, once the first tile's name holds `text` and its thumbnail has been painted.
_SHOWN = """(text) => new Promise(function look(done) {
    const tile = document.querySelector(".h3-tile");
    const shown = tile?.title.includes(text) && tile.querySelector("img").naturalWidth;
    requestAnimationFrame(() => (shown ? done(performance.now()) : look(done)));
})"""
# The page's clock when Gradio had started and our scripts first asked for the gallery.
_ASKED = "performance.getEntriesByType('resource').find(({ name }) => name.includes('studio/gallery')).startTime"
_SEARCH = f"""async ([words, text]) => {{
    const [box, began] = [document.querySelector("#gallery [type=search]"), performance.now()];
    box.value = words;
    box.dispatchEvent(new Event("input"));
    return (await ({_SHOWN})(text)) - began;
}}"""


def run() -> dict[str, Any]:
    if not find_spec("playwright"):
        raise InputError("The gallery benchmark needs Playwright: pip install playwright.")
    from playwright.sync_api import sync_playwright

    words = random.Random(0)
    prompts = [f"Clip n{n}x: {' '.join(words.choices(_WORDS, k=_PROMPT_WORDS))}" for n in range(_CLIPS)]
    newest = f"n{_CLIPS - 1}x"
    # Each is what is typed, and what the first tile then says. The oldest clips make the server read the whole store.
    searches = {"rare_word": ("n3x", "n3x"), "common_words": ("red circle", newest), "seed": ("1000005", "n5x")}
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        server = Server(Path(folder))
        with closing(Service(ServeOptions(model="demo", device="cpu", outputs=server.outputs))) as service:
            stock(service, prompts)
        with server, chromium(playwright) as browser:
            server.ready()
            for _ in range(_RUNS):
                with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
                    page = context.new_page()
                    page.goto(server.url, wait_until="commit")
                    times.setdefault("whole_page", []).append(shown := page.evaluate(_SHOWN, newest))
                    times.setdefault("open_gallery", []).append(shown - page.evaluate(_ASKED))
                    page.wait_for_load_state("networkidle")
                    for name, search in searches.items():
                        times.setdefault(f"search_{name}", []).append(page.evaluate(_SEARCH, search))
    figures = {name: {"median": statistics.median(each), "slowest": max(each)} for name, each in times.items()}
    return {"clips": _CLIPS, "cores": os.cpu_count(), "load": psutil.getloadavg()[0], "runs": _RUNS, "ms": figures}


def stock(service: Service, prompts: Iterable[str], hours_apart: float = 1) -> list[StoredJob]:
    """Finished jobs, oldest first, with seeds from 1,000,000 on. No model runs: all have the same files."""
    (model,), prompts, jobs = service.submit({"prompt": "-", "seconds": 0.5}, None), list(prompts), []
    service.delete(model.id)
    for number, prompt in enumerate(prompts):
        seed, created = 1_000_000 + number, model.created - 3600 * hours_apart * (len(prompts) - 1 - number)
        order = replace(model.order, request=model.order.request | {"prompt": prompt, "seed": seed})
        jobs.append(StoredJob(order, created=created).starting().with_take(stand_in_take(seed)))
    service.store.add(jobs, len(jobs) + service.options.max_queue)
    write_stand_ins(service, jobs[0].id, 0)
    for job in jobs[1:]:
        service.clips.file(job.id, 0).parent.mkdir()
        for kind in KINDS:
            service.clips.file(job.id, 0, kind).hardlink_to(service.clips.file(jobs[0].id, 0, kind))
    return jobs


def stand_in_take(seed: int, number: int = 0) -> Take:
    return Take(seed, 1.0, {"denoise": 1.0, "decode": 1.0}, None, "none", [], number)


def write_stand_ins(service: Service, job_id: str, take: int, record: dict[str, Any] | None = None) -> None:
    """A take's files: noise to see and hear, for a second or as long as the record says, and its first frame."""
    count, noise = record["frames"] if record else 22, np.random.default_rng(0)
    frames = np.broadcast_to(noise.integers(0, 256, (96, 160, 3), np.uint8), (count, 96, 160, 3))
    audio = noise.uniform(-0.5, 0.5, (2, count * Geometry.sample_rate // FPS)).astype(np.float32)
    (video := service.clips.file(job_id, take)).parent.mkdir(exist_ok=True)
    with Mp4Writer(video, width=160, height=96, frames=count, audio=audio, record=record) as writer:
        writer.write(frames)
    for kind in ("thumbnail", "last_frame"):
        Image.fromarray(frames[0]).save(service.clips.file(job_id, take, kind))
