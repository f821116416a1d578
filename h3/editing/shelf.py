"""A film's finished windows on disk, each named by all that decided it, so that none is ever made twice."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from h3.errors import H3Error, InputError
from h3.latents import SUFFIX, Latents
from h3.media import check_output, replacing
from h3.planning.job import Job
from h3.record import request_json, settings_json
from h3.request import draw_seed
from h3.stages.conditioning import content_digest

log = logging.getLogger(__name__)

_SEED = "seed.txt"
_MEDIA = ("first_frame", "last_frame", "references", "guides", "sound", "loras")  # these count by content, not path


@dataclass(frozen=True)
class Shelf:
    """Only rank 0 has a folder. A window whose key is None is never kept."""

    folder: Path | None

    def seed(self, given: int | None) -> int:
        """A drawn seed is kept, or a rerun would be another film."""
        if given is None and self.folder:
            with suppress(OSError, ValueError):
                if 0 <= (seed := int((self.folder / _SEED).read_text())) < 2**64:
                    log.info("Going on with seed %d, from %s. Give another seed for another film.", seed, self.folder)
                    return seed
        return draw_seed() if given is None else given

    def open(self, drawn_seed: int | None) -> None:
        if self.folder:
            check_output(self.folder / _SEED)
            if drawn_seed is not None:
                with replacing(self.folder / _SEED) as partial:
                    partial.write_text(str(drawn_seed))

    def find(self, key: str | None, job: Job) -> Latents | None:
        """With `job`'s own word for all that the key leaves out, such as the MP4's quality and where files lie."""
        if not (self.folder and key):
            return None
        try:
            found = Latents.load(self.folder / f"{key}{SUFFIX}")
        except InputError:  # it is absent, or damaged and to be made again
            return None
        request = found.record.request | {name: request_json(job.request)[name] for name in _MEDIA}
        record = found.record.decoded_with(job.settings)
        return replace(found, record=replace(record, request=request, settings=settings_json(job.settings)))

    def put(self, key: str | None, latents: Latents) -> None:
        if self.folder and key:
            try:
                Latents(latents.video, latents.audio, latents.record).save(self.folder / f"{key}{SUFFIX}")
            except OSError as error:
                raise H3Error(
                    f"Cannot keep a window in {self.folder}: {error.strerror}. Run again to resume."
                ) from None

    def clear(self, keys: list[str | None]) -> None:
        """Only what this run kept. The folder goes too, if nothing else is in it."""
        if self.folder:
            for name in (*(f"{key}{SUFFIX}" for key in keys if key), _SEED):
                (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()


def window_key(job: Job, model: str) -> str | None:
    """None with a user's own sampler: nothing tells whether that function is the one of the last run."""
    if callable(job.sampler):
        return None
    # A window is latents, so how they are decoded and written plays no part.
    files = job.settings.files.replace(loras=None, decoder=None).model_dump()
    settings = settings_json(job.settings.replace(decoder_bits=16)) | {"mp4": None, "files": files}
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
