"""From latents to a clip, with the MP4 encoded while decoding goes on."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from h3.clip import Clip, open_mp4
from h3.events import Monitor
from h3.latents import Latents
from h3.media import audio_fault
from h3.parallel.world import World
from h3.stages.residency import Models

log = logging.getLogger(__name__)


def decode(models: Models, latents: Latents, output: Path | None, world: World, monitor: Monitor) -> Clip:
    models.make_room("decode")
    record, rate = latents.record, models.configs.geometry.sample_rate
    frames = np.empty((record.frames, record.height, record.width, 3), np.uint8)
    with monitor.stage("decode", record.frames) as advance:
        audio = models.audio_vae.decode(latents.audio, models.tensors["audio_vae"])
        if fault := audio_fault(audio):
            warning = f"The sound failed, and the picture is kept: {fault}"
            log.warning(warning)
            record = replace(record, warnings=[*record.warnings, warning])
            audio = np.nan_to_num(audio, posinf=0, neginf=0)

        with open_mp4(output, record, audio, rate) if output else nullcontext() as writer:
            done = 0
            for chunk in models.video_vae.decode(latents.video, models.tensors["vae"], world):
                kept = frames[done : done + len(chunk)]
                kept[:] = chunk
                done += len(chunk)
                if writer:
                    writer.write(kept)
                advance(len(chunk))
                world.agree()
            assert done == record.frames
    return Clip(frames, audio, rate, record, monitor.seconds)
