"""A clip in another format, from the best copy of it that there is."""

import logging
from contextlib import suppress
from pathlib import Path

from h3.core.geometry import Geometry
from h3.editing.take_facts import even_frames, even_size
from h3.errors import InputError
from h3.latents import Latents, latents_of
from h3.media import check_export, open_export, open_footage
from h3.media.exports import export_format
from h3.media.files import blame
from h3.media.probe import probe
from h3.record import Record

log = logging.getLogger(__name__)


def best_latents(source: Path) -> Latents | None:
    """None, with the reason in the log, if the file's own frames are the best there are."""
    if source.suffix.lower() == ".safetensors":
        return Latents.load(source)
    with blame(source):
        probe(source)  # so that a missing or damaged file is named as that
    if (beside := latents_of(source)) is None:
        log.warning("%s has no latents beside it, so its own frames are used. --keep-latents keeps them.", source.name)
    elif (latents := Latents.load(beside)).record.source_pixels:
        log.warning(
            "Part of %s came from another video and not from its latents, so its own frames are used.", source.name
        )
    else:
        return latents
    return None


def convert(source: Path, output: str, *, lossless: bool) -> None:
    """Write a video's frames and sound again, with its record if it has one. This needs no model."""
    footage, record = open_footage(source), None
    with suppress(InputError):
        record = Record.read(source)
    check_export(output, [source, *(record.files if record else ())], lossless=lossless)
    even = export_format(output) in (".mp4", ".mov")
    size, rate = even_size(footage.size) if even else footage.size, footage.sample_rate or Geometry.sample_rate
    with open_export(
        output,
        width=size.width,
        height=size.height,
        frames=footage.frames,
        audio=footage.sound(rate) if footage.has_sound else None,
        sample_rate=rate,
        record=record.to_json() if record else None,
        lossless=lossless,
    ) as writer:
        if writer.needs_frames:
            for run in even_frames(footage) if even else footage.read():
                writer.write(run)
    for warning in footage.warnings:
        log.warning("%s: %s", source.name, warning)
