"""The same take, larger: its latents are enlarged, and the last of the steps are run again on them."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from h3.changes import Upscale
from h3.checkpoint.hub import download_file
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UPSCALER_REPO, UPSCALER_REVISION, UpscalerConfig, read_upscaler
from h3.clip import Clip
from h3.editing.source import Source
from h3.editing.upscale_plan import plan_upscale
from h3.errors import CheckpointError, InputError
from h3.latents import Latents, OwnSound
from h3.models.upscaler import LatentUpscaler
from h3.models.upscaler_memory import upscaler_bytes
from h3.planning.job import Job
from h3.planning.placement import room_beside
from h3.record import Sampled
from h3.sampling import LatentState
from h3.stages.output import Output
from h3.stages.stages import Stages

_THROUGH_PIXELS = "The clip is enlarged through its pixels, which leaves the refinement more to do: "


def upscale_take(stages: Stages, upscale: Upscale, output: Output) -> Clip:
    source, geometry = Source.open(upscale.source, stages), stages.models.configs.geometry
    request, lost = plan_upscale(upscale, source.facts, geometry)
    job = stages.plan(request)
    output.check_spares(job.request.files)
    size, take = job.inputs.canvas, source.facts
    sampled = replace(take.sampled, width=size.width, height=size.height)
    with stages.world.first_rank_first():
        network, notes = _find_upscaler(upscale, stages)
    # A size beyond the model's own is the very point here.
    job = replace(job, warnings=tuple(line for line in job.warnings if "larger than the model was made" not in line))
    job, sound = job.warning(*source.warnings, *lost, *notes), source.sound(stages)

    if stages.world.share(network is not None):
        old = source.latents(stages)
        video = _enlarged(stages, job, network, old.video) if network and stages.world.rank == 0 else None
        large = replace(old, video=stages.world.share(video))
    else:
        stages.open_vaes("decode", take.sampled.size, take.sampled.frames)
        frames = list(source.frames(stages.decode_video))  # all of them, since the encoder may need the decoder's room
        large = source.encoded(stages, sampled, iter(frames))
        large = replace(large, audio=source.kept.audio) if source.kept else large
    new = stages.sample(job, LatentState(large, strength=upscale.strength, audio_mask=0))

    facts = new.record.edits[-1] | {"strength": upscale.strength, "upscaler": network.name if network else "pixels"}
    del facts["kind"]
    record = replace(
        new.record,
        request=new.record.request | {"sound": take.record and take.record.request.get("sound")},
        frames=take.frames,
        canvas=None if sampled == Sampled(size.width, size.height, take.frames) else sampled,
        edits=source.history("upscale", **facts),
    )
    latents = Latents(new.video, new.audio, record, OwnSound(sound.samples, sound.rate))
    return stages.decode(latents, output, room=job.placement.room("decode"))


def _find_upscaler(upscale: Upscale, stages: Stages) -> tuple[Path | None, list[str]]:
    """Its file, checked; or None, and why. One that is asked for by name works or raises."""
    channels = stages.models.configs.part("vae")["latent_channels"]
    if isinstance(path := upscale.upscaler, Path):
        if (config := read_upscaler(path)[0]).channels != channels:
            raise InputError(f"{path} is for latents of {config.channels} channels, and this model's have {channels}.")
        return path, []
    if path == "pixels":
        return None, []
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
