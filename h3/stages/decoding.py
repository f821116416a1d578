"""From latents to frames and samples. The output file is encoded while decoding goes on."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from torch import Tensor

from h3.clip import Clip, LongClip, Runs, open_writer
from h3.core.geometry import FPS, Size
from h3.events import Monitor
from h3.latents import Latents, OwnSound
from h3.media import audio_fault
from h3.media.exports import export_format
from h3.media.sound import resample_sound
from h3.parallel.world import World
from h3.request import MAX_SECONDS
from h3.stages.destination import Output
from h3.stages.residency import Models
from h3.stages.runs import between, resized

log = logging.getLogger(__name__)

DecodeVideo = Callable[[Tensor], Runs]  # from latents (channels, t, h, w)
Picture = Callable[[DecodeVideo], Runs]  # a clip's finished frames, given a way to decode

_CROSSFADE = 0.02  # seconds, between a user's own sound and the decoded one


def whole_picture(latents: Latents) -> Picture:
    record = latents.record
    size, frames = Size(record.width, record.height), range(record.sampled.lead, record.sampled.lead + record.frames)
    return lambda decode: resized(between(decode(latents.video), frames), size)


def decode_clip(
    models: Models,
    latents: Latents,
    picture: Picture,
    later: DecodeVideo,
    output: Output,
    world: World,
    monitor: Monitor,
) -> Clip:
    """`later` decodes on this rank alone, for a film whose frames are asked for once this call is over."""
    record = latents.record
    # A film's frames could fill the memory, and a WAV needs none.
    written = world.share(None if output.target is None else export_format(output.target))
    short = record.frames <= models.configs.geometry.frames(MAX_SECONDS) and written != ".wav"
    frames = np.empty((record.frames if short else 0, record.height, record.width, 3), np.uint8)
    with monitor.stage("decode", record.frames) as advance:
        done, wanted = 0, short or written not in (None, ".wav")
        runs = picture(lambda v: models.video_vae.decode(v, models.tensors["vae"], world)) if wanted else iter(())
        audio, rate, fault = decode_sound(models, latents)
        if fault:
            log.warning(warning := f"The sound failed, and the picture is kept: {fault}")
            record = replace(record, warnings=[*record.warnings, warning])
        writer = output.target and open_writer(output.target, record, audio, rate, lossless=output.lossless)
        with writer or nullcontext():
            for run in runs:
                if short:
                    frames[done : done + len(run)] = run
                done += len(run)
                if writer:
                    writer.write(run)
                advance(len(run))
                world.agree()
            assert done == record.frames * wanted
    latents = replace(latents, record=record)
    if short:
        return Clip(frames, audio, rate, record, monitor.seconds, latents)
    return LongClip(
        lambda: picture(later), audio=audio, sample_rate=rate, record=record, timings=monitor.seconds, latents=latents
    )


def decode_sound(models: Models, latents: Latents) -> tuple[np.ndarray, int, str | None]:
    """float32 (2, N), its rate, and what is wrong with the model's part of it, if anything."""
    own, record, rate = latents.own_sound, latents.record, models.configs.geometry.sample_rate
    if own and not own.generated:
        return own.samples, own.rate, None
    audio = models.audio_vae.decode(latents.audio, models.tensors["audio_vae"])
    if fault := audio_fault(audio):
        audio = np.nan_to_num(audio, copy=False, posinf=0, neginf=0)
    if record.canvas:
        audio = audio[:, round(record.canvas.lead * rate / FPS) :][:, : round(record.frames * rate / FPS)]
    if own is None:
        return audio, rate, fault
    return _mixed(own, audio, rate, record.frames), own.rate, fault


def _mixed(own: OwnSound, decoded: np.ndarray, rate: int, frames: int) -> np.ndarray:
    """The fades lie inside each generated span, so that every sample outside is the user's own."""
    mixed = np.zeros((2, round(frames * own.rate / FPS)), np.float32)
    own_end = min(own.samples.shape[1], mixed.shape[1])
    mixed[:, :own_end] = own.samples[:, :own_end]
    for span in own.generated:
        start, end = (min(round(seconds * own.rate), mixed.shape[1]) for seconds in span)
        new = _resampled(decoded, rate, own.rate, start, end)
        fade = min(round(_CROSSFADE * own.rate), new.shape[1] // 2)
        falling, stop = np.linspace(1, 0, fade, dtype=np.float32), start + new.shape[1]
        # Past the user's sound there is nothing to fade from, so only the jump from its last sample is eased.
        old = mixed[:, start : start + fade] if start < own_end else mixed[:, [start - 1]]
        gap_in = old - new[:, : old.shape[1]]
        gap_out = mixed[:, stop - fade : stop] - new[:, new.shape[1] - fade :]
        mixed[:, start:stop] = new
        if start and fade:
            mixed[:, start : start + fade] += falling * gap_in
        if end < own_end:
            mixed[:, stop - fade : stop] += falling[::-1] * gap_out
    return mixed


def _resampled(samples: np.ndarray, rate: int, new_rate: int, start: int, end: int) -> np.ndarray:
    """Samples `start` to `end` at the new rate, from only the whole seconds round them."""
    first, last = max(0, start // new_rate - 1), end // new_rate + 2
    part = resample_sound(samples[:, first * rate : last * rate], rate, new_rate)
    return part[:, start - first * new_rate : end - first * new_rate]
