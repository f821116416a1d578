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
from h3.editing.take_facts import TakeFacts, even_frames
from h3.errors import InputError
from h3.latents import APPROXIMATE, Latents, latents_beside, latents_of
from h3.media import Footage, open_footage
from h3.media.sound import resample_sound
from h3.parallel.world import World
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
    def open(cls, given: Any, stages: Stages, *, to_extend: bool = False) -> "Source":
        """Loads no weights. A take that is to be extended needs latents with no padding after its last frame."""
        given = Change(source=given).source
        if isinstance(given, Clip):
            source = cls._of_clip(given, stages, to_extend)
        elif isinstance(given, Latents):
            source = cls._of_latents(given, None, stages, to_extend)
        elif not isinstance(given, Path):
            raise InputError(f"Expected a Clip, Latents or a file's path, not {type(given).__name__}.")
        elif given.suffix.lower() == ".safetensors":
            source = cls._of_latents(Latents.load(given), given, stages, to_extend)
        else:
            source = cls._of_video(given, stages, to_extend)
        check_ranks_alike(stages.world, source.facts.sampled, source.facts.size, not source.kept, not source.pixels)
        return source

    @classmethod
    def _of_latents(cls, kept: Latents, path: Path | None, stages: Stages, to_extend: bool) -> "Source":
        warnings = _check_model(kept, stages) + [APPROXIMATE] * kept.record.source_pixels
        if to_extend and _padded_at_end(kept):
            raise InputError("These latents are padded past their clip's end. Extend the video itself.")
        return cls(TakeFacts.of_record(kept.record, path), kept, None, tuple(warnings))

    @classmethod
    def _of_clip(cls, clip: Clip, stages: Stages, to_extend: bool) -> "Source":
        facts, kept = TakeFacts.of_record(clip.record), clip.latents
        if kept is None or (to_extend and _padded_at_end(kept)):
            return cls(facts.padded(stages.models.configs.geometry, to_extend), None, clip)
        # A film has no frames in memory, and all the ranks decode its latents sooner than it would alone.
        from_latents = isinstance(clip, LongClip) and not kept.record.source_pixels
        return cls(facts, kept, None if from_latents else clip, tuple(_check_model(kept, stages)))

    @classmethod
    def _of_video(cls, path: Path, stages: Stages, to_extend: bool) -> "Source":
        footage = open_footage(path)
        kept, warnings = _latents_for(path, stages)
        if kept and not (to_extend and _padded_at_end(kept)):
            pixels = footage if kept.record.source_pixels else None
            return cls(TakeFacts.of_record(kept.record, path), kept, pixels, tuple(warnings))
        facts = TakeFacts.of_footage(footage, stages.models.configs.geometry, pad_start=to_extend)
        return cls(facts, None, footage, (*warnings, *(f"{facts.name}: {line}" for line in footage.warnings)))

    @property
    def from_pixels(self) -> bool:
        """Whether its latents only approximate its picture."""
        return self.kept is None or self.kept.record.source_pixels

    @property
    def files(self) -> list[Path]:
        """Those that it reads, beyond the one that was named: a film's frames may yet have to come from its source."""
        return self.pixels.record.files if isinstance(self.pixels, LongClip) else []

    def frames(self, decode: DecodeVideo | None = None) -> Runs:
        if isinstance(self.pixels, Footage):
            return even_frames(self.pixels)
        if self.pixels:
            return self.pixels.runs()
        assert self.kept and decode
        return whole_picture(self.kept)(decode)

    def sound(self, stages: Stages) -> Sound:
        """At its own rate, and from the latents where they were kept, since an MP4's has been through AAC."""
        if isinstance(self.pixels, Clip):
            return Sound(self.pixels.audio, self.pixels.sample_rate)
        if self.kept:
            stages.open_vaes("decode", self.facts.sampled.size, self.facts.sampled.frames)
            return Sound(*decode_sound(stages.models, self.kept)[:2])
        assert self.pixels
        rate = self.pixels.sample_rate or stages.models.configs.geometry.sample_rate
        return Sound(self.pixels.sound(rate), rate)

    def latents(self, stages: Stages) -> Latents:
        return self.kept or self.encoded(stages, self.facts.sampled, self.frames())

    def encoded(self, stages: Stages, sampled: Sampled, frames: Runs) -> Latents:
        """Its `frames`, scaled and padded to `sampled`, through the VAEs with its sound."""
        configs, sound = stages.models.configs, self.sound(stages)
        samples = resample_sound(sound.samples, sound.rate, configs.geometry.sample_rate)
        samples = np.pad(samples, ((0, 0), (round(sampled.lead * configs.geometry.sample_rate / FPS), 0)))
        runs = _padded(resized(frames, sampled.size), sampled)
        video, audio = stages.encode(runs, sampled.size, sampled.frames, samples)
        record = self.facts.record or Record("", {"prompt": "", "seed": None}, settings_json(stages.settings), 0, 0, 0)
        record = replace(record, model=configs.name, revisions=configs.revisions)
        record = record.framed(self.facts.size, self.facts.frames, sampled)
        return Latents(video, audio, record)

    def history(self, kind: str, **facts: Any) -> list[dict[str, Any]]:
        """The record's `edits`, with one more."""
        record, path = self.facts.record, self.facts.path
        made_from = {
            "source": path and str(path.absolute()),
            "source_request": record and record.request,
            "source_expanded_prompt": record and record.expanded_prompt,
        }
        return [*(record.edits if record else ()), {"kind": kind, **made_from, **facts}]


def start_of(record: Record) -> dict[str, Any]:
    """The steps and sigmas of a run that started from latents, for `Source.history`."""
    return {name: value for name, value in record.edits[-1].items() if name != "kind"}


def check_ranks_alike(world: World, *outline: object) -> None:
    """Ranks that differ in their source or their plan would wait for one another in different collectives."""
    if world.share(outline) != outline:
        raise InputError(f"Rank {world.rank} was given another source or order than rank 0, or sees other files.")


def _latents_for(video: Path, stages: Stages) -> tuple[Latents | None, list[str]]:
    """Those beside a video, if they are its own and fit this model; and warnings."""
    if (file := latents_of(video)) is None:
        strays = latents_beside(video)[:1]
        return None, [f"{stray} belongs to another clip than {video.name}, and is not used." for stray in strays]
    try:
        kept = Latents.load(file)
        return kept, _check_model(kept, stages)
    except InputError as error:
        return None, [f"{error} The video itself is used."]


def _check_model(latents: Latents, stages: Stages) -> list[str]:
    """One model goes by many names, so another name alone is only a warning."""
    stages.check_latents(latents)
    theirs, ours = latents.record.model, stages.models.configs.name
    if theirs != ours and DEMO in (theirs, ours):
        raise InputError(f"These latents were made with {theirs}, and do not fit {ours}.")
    return [] if theirs == ours else [f"These latents were made with {theirs}. {ours} must have the same VAEs."]


def _padded_at_end(latents: Latents) -> bool:
    sampled = latents.record.sampled
    return sampled.lead + latents.record.frames < sampled.frames


def _padded(runs: Runs, sampled: Sampled) -> Runs:
    """The first frame is held before the clip, and the last after it."""
    first, count = next(runs), 0
    for run in chain(repeat(first[:1], sampled.lead), [first], runs):
        count += len(run)
        yield run
    yield from repeat(run[-1:], sampled.frames - count)
