"""The same take, larger: its latents are enlarged, and the last of the steps are run again on them."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from h3.changes import Upscale
from h3.checkpoint.hub import download_file
from h3.checkpoint.upscaler_file import (
    UPSCALER_FILE,
    UPSCALER_REPO,
    UPSCALER_REVISION,
    UpscalerConfig,
    read_upscaler,
)
from h3.clip import Clip
from h3.editing.source import Source, check_ranks_alike, start_of
from h3.editing.take_facts import TakeFacts
from h3.editing.upscale_plan import plan_upscale
from h3.errors import CheckpointError, InputError
from h3.latents import Latents, OwnSound
from h3.models.upscaler import LatentUpscaler
from h3.models.upscaler_memory import upscaler_bytes
from h3.planning.job import Job
from h3.planning.placement import room_beside
from h3.record import Sampled
from h3.sampling import LatentState
from h3.stages.destination import Output
from h3.stages.stages import Stages

_THROUGH_PIXELS = "The clip is enlarged through its pixels, which leaves the refinement more to do: "


def upscale_take(stages: Stages, upscale: Upscale, output: Output) -> Clip:
    source, world = Source.open(upscale.source, stages), stages.world
    request, lost = plan_upscale(upscale, source.facts, stages.models.configs.geometry)
    check_ranks_alike(world, upscale.strength)
    job = stages.plan(request)
    output.check_spares([*job.request.files, *source.files])
    size, take = job.inputs.canvas, source.facts
    sampled = replace(take.sampled, width=size.width, height=size.height)
    # Only rank 0 runs the network, so only it needs the file.
    network, notes = world.share(None if world.rank else _find_upscaler(upscale, take, stages))
    # A size beyond the model's own is the very point here.
    job = replace(job, warnings=tuple(line for line in job.warnings if "larger than the model was made" not in line))
    job, sound = job.warning(*source.warnings, *lost, *notes), source.sound(stages)

    if network:
        old = source.latents(stages)
        large = replace(old, video=world.share(None if world.rank else _enlarged(stages, job, network, old.video)))
    else:
        large = _through_pixels(stages, source, sampled)
    new = stages.sample(job, LatentState(large, strength=upscale.strength, audio_mask=0))

    facts = {"strength": upscale.strength, "upscaler": network.name if network else "pixels"}
    record = replace(
        new.record.framed(size, take.frames, sampled),
        request=new.record.request | {"sound": take.track},
        edits=source.history("upscale", **start_of(new.record), **facts, silent=not take.has_sound),
    )
    latents = Latents(new.video, new.audio, record, OwnSound(sound.samples, sound.rate))
    return stages.decode(latents, output, room=job.placement.room("decode"))


def _through_pixels(stages: Stages, source: Source, sampled: Sampled) -> Latents:
    stages.open_vaes("decode", source.facts.sampled.size, source.facts.sampled.frames)
    frames = list(source.frames(stages.decode_video))  # all of them, since the encoder may need the decoder's room
    large = source.encoded(stages, sampled, iter(frames))
    return replace(large, audio=source.kept.audio) if source.kept else large


def _find_upscaler(upscale: Upscale, take: TakeFacts, stages: Stages) -> tuple[Path | None, list[str]]:
    """Its file, checked; or None, and why. One that is asked for by name works or raises."""
    channels = stages.models.configs.part("vae")["latent_channels"]
    if isinstance(path := upscale.upscaler, Path):
        if (config := read_upscaler(path)[0]).channels != channels:
            raise InputError(f"{path} is for latents of {config.channels} channels, and this model's have {channels}.")
        return path, []
    if path == "pixels":
        return None, []
    if take.scaled_down:
        return None, [_THROUGH_PIXELS + f"its latents, of {take.sampled.size}, hold less of it."]
    if channels != UpscalerConfig.channels:
        return None, [_THROUGH_PIXELS + "the published latent upscaler does not fit this model."]
    try:
        advice = "Download it yourself, and give it as --upscaler"
        path = download_file(UPSCALER_REPO, UPSCALER_FILE, stages.monitor, revision=UPSCALER_REVISION, advice=advice)
        read_upscaler(path)
    except CheckpointError as error:
        return None, [_THROUGH_PIXELS + str(error)]
    return path, []


def _enlarged(stages: Stages, job: Job, path: Path, video: Tensor) -> Tensor:
    models, cells = stages.models, job.geometry.cells(job.inputs.canvas, job.inputs.frames)
    needed = upscaler_bytes(video.shape, (len(video), *cells), read_upscaler(path)[0], models.dtype.itemsize)
    stages.make_room(
        "encode", room_beside(needed, "to upscale", models.resident_bytes(), job.needs, job.machine), job.settings
    )
    upscaler, vae = LatentUpscaler.load(path, models.device, models.dtype), models.configs.part("vae")
    with stages.monitor.stage("upscale", upscaler.steps) as advance:
        return upscaler(video, cells[1:], vae["latents_mean"], vae["latents_std"], advance)
