"""A take that is to be changed, whether it comes as a Clip, as latents or as any video."""

from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from h3.changes import Change
from h3.checkpoint.model_configs import DEMO
from h3.clip import Clip, LongClip, Runs
from h3.core.geometry import FPS
from h3.editing.take import TakeFacts
from h3.errors import InputError
from h3.latents import Latents, latents_beside, latents_of
from h3.media import Footage, open_footage
from h3.media.sound import convert_sound
from h3.record import Record, Sampled, settings_json
from h3.request import Sound
from h3.stages.decoding import DecodeVideo, decode_sound, whole_picture
from h3.stages.runs import resized
from h3.stages.stages import Stages


@dataclass(frozen=True, eq=False)
class Source:
    facts: TakeFacts
    kept: Latents | None  # its own latents, if they are at hand and can be used
    pixels: Clip | Footage | None  # its frames and sound, unless they are best decoded from `kept`
    warnings: tuple[str, ...] = ()

    @classmethod
    def open(cls, given: Any, stages: Stages, *, ends_with_latents: bool = False) -> "Source":
        """Loads no weights. `ends_with_latents` is for an extension, which needs no padding after the last frame."""
        given, warnings = Change(source=given).source, []
        path, geometry = given if isinstance(given, Path) else None, stages.models.configs.geometry
        pixels: Clip | Footage | None = None
        if isinstance(given, Clip):
            kept, pixels = given.latents, given
        elif isinstance(given, Latents) or (path and path.suffix.lower() == ".safetensors"):
            kept = Latents.load(path) if path else given
        elif path:
            pixels = open_footage(path)
            kept = Latents.load(beside) if (beside := latents_of(path)) else None
            if not kept and (strays := latents_beside(path)):
                warnings.append(f"{strays[0]} belongs to another clip than {path.name}, and is not used.")
        else:
            raise InputError(f"Expected a Clip, Latents or a file's path, not {type(given).__name__}.")

        if kept:
            try:
                warnings += _check_model(kept, stages)
            except InputError as error:
                if not isinstance(pixels, Footage):
                    raise
                kept = None
                warnings.append(f"{error} The video itself is used.")
        if kept and ends_with_latents and (sampled := kept.record.sampled).lead + kept.record.frames != sampled.frames:
            if pixels is None:
                raise InputError("These latents are padded past their clip's end. Extend the video itself.")
            kept = None
        if kept:
            from_latents = not kept.record.source_pixels and (isinstance(pixels, Footage | LongClip))
            return cls(TakeFacts.of_record(kept.record, path), kept, None if from_latents else pixels, tuple(warnings))
        if isinstance(pixels, Footage):
            facts = TakeFacts.of_footage(pixels, geometry, pad_start=ends_with_latents)
            return cls(facts, None, pixels, (*warnings, *(f"{facts.name}: {line}" for line in pixels.warnings)))
        assert pixels
        facts, padded = TakeFacts.of_record(pixels.record, path), geometry.frames(pixels.seconds)
        lead = padded - facts.frames if ends_with_latents else 0
        return cls(replace(facts, sampled=replace(facts.sampled, frames=padded, lead=lead)), None, pixels)

    @property
    def from_pixels(self) -> bool:
        """Whether its latents only approximate its picture."""
        return self.kept is None or self.kept.record.source_pixels

    def frames(self, decode: DecodeVideo | None = None) -> Runs:
        if isinstance(self.pixels, Footage):
            return self.pixels.read(self.facts.size)
        if self.pixels:
            return self.pixels.runs()
        assert self.kept and decode
        return whole_picture(self.kept)(decode)

    def sound(self, stages: Stages) -> Sound:
        """At its own rate."""
        if isinstance(self.pixels, Footage):
            rate = self.pixels.sample_rate or stages.models.configs.geometry.sample_rate
            samples = self.pixels.sound(rate)
        elif self.pixels:
            samples, rate = self.pixels.audio, self.pixels.sample_rate
        else:
            assert self.kept
            stages.open_vaes("decode", self.facts.sampled.size, self.facts.sampled.frames)
            samples, rate, _ = decode_sound(stages.models, self.kept)
        return Sound(samples, rate)

    def latents(self, stages: Stages) -> Latents:
        return self.kept or self.encoded(stages, self.facts.sampled, self.frames())

    def encoded(self, stages: Stages, sampled: Sampled, frames: Runs) -> Latents:
        """Its `frames`, scaled and padded to `sampled`, through the VAEs with its sound."""
        facts, rate, sound = self.facts, stages.models.configs.geometry.sample_rate, self.sound(stages)
        samples = convert_sound(sound.samples, sound.rate, rate, lambda _: None)
        samples = np.pad(samples, ((0, 0), (round(sampled.lead * rate / FPS), 0)))
        video, audio = stages.encode(
            _padded(resized(frames, sampled.size), sampled), sampled.size, sampled.frames, samples
        )
        record = facts.record or Record("", {"prompt": "", "seed": None}, settings_json(stages.settings), 0, 0, 0)
        return Latents(
            video, audio, self.framed(replace(record, model=stages.models.configs.name), facts.frames, sampled)
        )

    def framed(self, record: Record, frames: int, sampled: Sampled) -> Record:
        """`record`, for a clip of this one's size whose latents cover `sampled`."""
        size = self.facts.size
        canvas = None if sampled == Sampled(size.width, size.height, frames) else sampled
        return replace(record, width=size.width, height=size.height, frames=frames, canvas=canvas)

    def history(self, kind: str, **facts: Any) -> list[dict[str, Any]]:
        """The record's `edits`, with one more."""
        record, path = self.facts.record, self.facts.path
        made_from = {"source": path and str(path.absolute()), "source_request": record and record.request}
        return [*(record.edits if record else ()), {"kind": kind, **made_from, **facts}]


def _check_model(latents: Latents, stages: Stages) -> list[str]:
    """One model goes by many names, so another name alone is only a warning."""
    stages.check_latents(latents)
    theirs, ours = latents.record.model, stages.models.configs.name
    if theirs != ours and DEMO in (theirs, ours):
        raise InputError(f"These latents were made with {theirs}, and do not fit {ours}.")
    return [] if theirs == ours else [f"These latents were made with {theirs}. {ours} must have the same VAEs."]


def _padded(runs: Runs, sampled: Sampled) -> Runs:
    """The first frame is held before the clip, and the last after it."""
    first, count = next(runs), 0
    for run in chain(repeat(first[:1], sampled.lead), [first], runs):
        count += len(run)
        yield run
    yield from repeat(run[-1:], sampled.frames - count)
