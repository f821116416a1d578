"""Sample a film's windows in turn, and keep each on disk, so that no window is ever made twice."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from h3.core.geometry import AUDIO_LATENTS_PER_SECOND, FPS
from h3.core.timeline import sound_at
from h3.editing.film_plan import Window
from h3.errors import InputError
from h3.latents import SUFFIX, Latents
from h3.media import check_output, replacing
from h3.planning.job import Job
from h3.planning.planner import draw_seed
from h3.record import request_json, settings_json
from h3.request import Guide, LatentMedia, Sound
from h3.stages.conditioning import content_digest
from h3.stages.stages import Stages

log = logging.getLogger(__name__)

_SEED = "seed.txt"
_MEDIA = ("first_frame", "last_frame", "references", "guides", "sound", "loras")  # these count by content


@dataclass(frozen=True)
class Shelf:
    """A folder of finished windows, each named by all that decided it. Only rank 0 has one."""

    folder: Path | None

    def seed(self, given: int | None) -> int:
        """A drawn seed is kept, or a rerun would be another film."""
        if given is None and self.folder:
            with suppress(OSError, ValueError):
                return int((self.folder / _SEED).read_text())
        return draw_seed() if given is None else given

    def open(self, drawn_seed: int | None) -> None:
        if self.folder:
            check_output(self.folder / _SEED)
            if drawn_seed is not None:
                with replacing(self.folder / _SEED) as partial:
                    partial.write_text(str(drawn_seed))

    def find(self, key: str) -> Latents | None:
        with suppress(InputError):  # a damaged window is made again
            return Latents.load(self.folder / f"{key}{SUFFIX}") if self.folder else None
        return None

    def put(self, key: str, latents: Latents) -> None:
        if self.folder:
            Latents(latents.video, latents.audio, latents.record).save(self.folder / f"{key}{SUFFIX}")

    def clear(self, keys: list[str]) -> None:
        """Only what this run kept. The folder goes too, if nothing else is in it."""
        if self.folder:
            for name in (*(f"{key}{SUFFIX}" for key in keys), _SEED):
                (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()


def check_windows(stages: Stages, windows: list[Window], track: Sound | None) -> None:
    """Plan every window before the first is sampled, so that a fault in the last shot costs no waiting."""
    config, geometry = stages.models.configs.dit("transformer"), stages.models.configs.geometry
    cells = (0, 0)
    for window in windows:
        if window.request.width and window.request.height:
            cells = window.request.height // geometry.latent_scale, window.request.width // geometry.latent_scale
        video = np.zeros(
            (config.in_channels, geometry.latent_frames(window.overlap), *cells) if window.overlap else 0, np.float32
        )
        tail = LatentMedia(video, np.zeros((2, _shared_sound(window), config.audio_in_channels), np.float32))
        job = _job(stages, window, tail, track)
        cells = geometry.cells(job.inputs.canvas, job.inputs.frames)[1:]


def sample_windows(
    stages: Stages, windows: list[Window], before: Latents | None, track: Sound | None, shelf: Shelf
) -> Iterator[tuple[str, Latents, Tensor, Tensor]]:
    """Each window's key, its latents, and the picture and sound that it adds. `track` starts with the film."""
    geometry = stages.models.configs.geometry
    for number, window in enumerate(windows, 1):
        shared, heard, tail = (
            geometry.latent_frames(window.overlap) if window.overlap else 0,
            _shared_sound(window),
            None,
        )
        if before and window.overlap:
            tail = LatentMedia(
                before.video[:, -shared:].contiguous().numpy(), before.audio[:, -heard:].contiguous().numpy()
            )
        job = _job(stages, window, tail, track)
        key = stages.world.share(_key(job, stages.models.configs.name))
        found = stages.world.share(shelf.find(key))
        log.info("%s (%d of %d)%s", window.title, number, len(windows), ": finished before" if found else "")
        with stages.monitor.window(number, len(windows)):
            before = found or stages.sample(job)
        if not found:
            shelf.put(key, before)
        yield key, before, before.video[:, shared:], before.audio[:, heard:]


def _shared_sound(window: Window) -> int:
    """The latents of sound in the overlap: 37 or 36, by where it lies."""
    return sound_at(window.frames.start + window.overlap) - sound_at(window.frames.start)


def _job(stages: Stages, window: Window, tail: LatentMedia | None, track: Sound | None) -> Job:
    request = window.request
    with _blaming(window):
        if window.overlap:
            request = request.replace(guides=[Guide(tail), *request.guides])
        if track:
            start = window.scene_start / FPS + sound_at(window.frames.start) / AUDIO_LATENTS_PER_SECOND
            part = track.samples[:, round(start * track.rate) :][:, : round(len(window.frames) / FPS * track.rate)]
            if part.shape[1] > 2 * track.rate / AUDIO_LATENTS_PER_SECOND:
                request = request.replace(sound=Sound(part, track.rate))
        return stages.plan(request).within_film(window.frames.start)


@contextmanager
def _blaming(window: Window) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (f"{window.title}: {error}",)
        raise


def _key(job: Job, model: str) -> str:
    if callable(job.sampler):  # nothing tells whether a user's function is the one of the last run
        return f"own-sampler-{draw_seed():08x}"
    settings = settings_json(job.settings) | {"mp4": None, "files": job.settings.files.replace(loras=None).model_dump()}
    # A preset's own LoRA comes last. It counts by its name in the settings, as a first run has yet to fetch it.
    loras = [
        (lora.path.name, lora.path.stat().st_size, lora.path.stat().st_mtime_ns, scale)
        for lora, scale in job.recipe.loras[: len(job.request.loras)]
    ]
    facts = [
        model,
        settings,
        job.request.expand and job.settings.expansion.model_dump(),
        {name: value for name, value in request_json(job.request).items() if name not in _MEDIA},
        [(content_digest(item).hex(), item.frame) for item in job.inputs.media],
        loras,
        job.inputs.audio_latents,
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
