"""What a rank reads before it makes a take, and writes after. Only the ranks import this: it needs torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from h3.changes import Change, Edit, Extend, Upscale
from h3.clip import Clip, LongClip
from h3.core.geometry import Geometry
from h3.editing.source import Source
from h3.editing.take_facts import TakeFacts, even_frames
from h3.latents import SUFFIX, Latents, latents_beside, latents_of
from h3.media import open_footage
from h3.request import Request, Sound
from h3.serve.rank_messages import GenerateTask
from h3.stages.stages import Stages
from h3.story import Story

_POSTER_SIDE = 480
_USED = (
    "picture",
    "sound",
    "shown",
    "strength",
    "steps",
    "sigma",
    "audio_sigma",
    "upscaler",
    "at",
    "seconds",
    "windows",
)


def order_of(task: GenerateTask, stages: Stages) -> Request | Edit | Extend | Upscale | Story:
    """A change gets its source as a Clip with the server's record, so that the one in the file is never read."""
    order, source = task.request, task.source
    if not source or not isinstance(order, Change):
        return order
    footage, record = open_footage(order.source), source.record
    kept = replace(Latents.load(source.latents), record=record) if source.latents else None
    if kept and record.source_pixels:  # its picture is the MP4's, but the sound in its latents has not been through AAC
        with torch.no_grad(), stages.on_device():
            sound = Source(TakeFacts.of_record(record), kept, None).sound(stages)
    else:
        sound = Sound(footage.sound(rate := footage.sample_rate or Geometry.sample_rate), rate)
    fields = {"audio": sound.samples, "sample_rate": sound.rate, "record": record, "timings": {}, "latents": kept}
    clip = LongClip(lambda: even_frames(footage), **fields)
    return order.replace(source=clip)


def finish_files(clip: Clip, files: dict[str, Path]) -> None:
    """The poster and the last frame. The latents get their plain name, even if a killed try had taken it."""
    video, numbers = files["video"], (clip.record.frames // 2, clip.record.frames - 1)
    if isinstance(clip, LongClip):  # its `frames` would decode the whole film again, into memory
        footage = open_footage(video)
        middle, last = (next(footage.read(start=number, count=1))[0] for number in numbers)
    else:
        middle, last = (clip.frames[number] for number in numbers)
    Image.fromarray(last).save(files["last_frame"], compress_level=1)
    poster = Image.fromarray(middle)
    poster.thumbnail((_POSTER_SIDE, _POSTER_SIDE))
    poster.save(files["thumbnail"], quality=85)
    if kept := latents_of(video):
        kept.replace(video.with_suffix(SUFFIX))
        for older in latents_beside(video)[1:]:
            older.unlink()


def used_by(clip: Clip) -> dict[str, Any]:
    """The spans, noise and windows that a change or a story really had."""
    last = clip.record.edits[-1] if clip.record.edits else {}
    return {name: round(last[name], 4) if type(last[name]) is float else last[name] for name in _USED if name in last}
