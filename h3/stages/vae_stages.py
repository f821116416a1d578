"""The stages that need only the VAEs, and so no job: from latents to a clip, and back."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from h3.clip import Clip, Runs
from h3.config.settings import Settings
from h3.core.geometry import Size
from h3.errors import InputError
from h3.events import Monitor
from h3.latents import Latents
from h3.parallel.world import World
from h3.planning.linear_choice import settle_decoder
from h3.planning.placement import Room, Stage, room_for_vaes
from h3.planning.sizing import measure_vaes
from h3.request import MAX_SECONDS
from h3.stages.allocator import this_machine
from h3.stages.conditioning import Conditioner
from h3.stages.decoding import Picture, decode_clip, whole_picture
from h3.stages.destination import Output, safety_copy
from h3.stages.encoding import encode_sound, encode_video, frames_at_once
from h3.stages.residency import Models

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VaeStages:
    models: Models
    conditioner: Conditioner
    settings: Settings
    world: World
    monitor: Monitor

    def decode(
        self,
        latents: Latents,
        output: Output,
        *,
        keep: bool = True,
        picture: Picture | None = None,
        room: Room | None = None,
    ) -> Clip:
        """Decode latents to a clip. With `keep`, a failure leaves the latents on disk.

        `room` is what the job's plan allows for decoding. Without it, that is worked out here.
        """
        self.check_latents(latents)
        size, frames = latents.record.sampled.size, latents.record.sampled.frames

        def later(video: Tensor) -> Runs:
            alone = replace(self, world=World(), monitor=Monitor())
            alone.open_vaes("decode", size, frames)
            runs = alone.decode_video(video)
            while True:
                # Entered anew for each run of frames, so that neither is in force in the caller's code at a yield.
                with torch.no_grad(), alone.on_device():
                    if (run := next(runs, None)) is None:
                        return
                yield run

        with safety_copy(latents, output, self.world) if keep else nullcontext():
            self.open_vaes("decode", size, frames, room)
            if (record := latents.record.decoded_with(self._for_vaes)) is not latents.record:
                log.info("Approximations: %s", "; ".join(record.approximations) or "none")
                latents = replace(latents, record=record)
            picture = picture or whole_picture(latents)
            return decode_clip(self.models, latents, picture, later, output, self.world, self.monitor)

    def decode_video(self, video: Tensor) -> Runs:
        """The frames of video latents, a few at a time. Call `open_vaes` first."""
        return self.models.video_vae.decode(video, self.models.tensors["vae"], self.world)

    def encode(self, runs: Runs, size: Size, frames: int, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        """Latents of 17n + 5 frames of `size`, and of their sound at the model's rate. Rank 0 does the work."""
        self.open_vaes("encode", size, min(frames, frames_at_once(self.models.configs.geometry)))
        if self.world.rank:
            return self.world.share(None)
        with self.monitor.stage("encode", frames) as advance:
            latents = encode_video(self.models, runs, frames, advance), encode_sound(self.models, samples, frames)
        return self.world.share(latents)

    def check_latents(self, latents: Latents) -> None:
        if not isinstance(latents, Latents):
            raise InputError(f"Expected h3.Latents, such as h3.Latents.load(path), not {type(latents).__name__}.")
        configs, sampled = self.models.configs, latents.record.sampled
        video = (configs.part("vae")["latent_channels"], *configs.geometry.cells(sampled.size, sampled.frames))
        audio = (2, configs.geometry.audio_latents(sampled.frames), configs.part("audio_vae")["latent_channels"])
        if latents.video.shape != video or latents.audio.shape != audio:
            raise InputError(f"These latents were made with {latents.record.model}, and do not fit {configs.name}.")

    def room_for_vaes(self, stage: Stage, size: Size, frames: int) -> Room:
        """What may stay on the device while the VAEs run. Raises DoesNotFit.

        A long film passes through a few chunks at a time, so it needs no more memory than the longest single clip.
        """
        assert stage != "denoise"
        models, machine = self.models, this_machine(self.models.device, self.world)
        frames = min(frames, models.configs.geometry.frames(MAX_SECONDS))
        needs = measure_vaes(size, frames, models.resident_bytes(), self._for_vaes, models.configs, machine)
        return room_for_vaes(needs, machine, stage)

    def open_vaes(self, stage: Stage, size: Size, frames: int, room: Room | None = None) -> None:
        self.models.check(self.settings)
        room = room or self.room_for_vaes(stage, size, frames)
        with self.world.first_rank_first():
            self.models.open("vae", "audio_vae", monitor=self.monitor)
        self.make_room(stage, room, self._for_vaes)

    def make_room(self, stage: Stage, room: Room, settings: Settings) -> None:
        self.models.make_room(stage, room, enforce=settings.memory.max_gpu is not None, gpus=self.world.size)
        self.models.video_vae.set_decoder_bits(settings.decoder_bits)

    def on_device(self) -> AbstractContextManager[object]:
        """Make the models' GPU the current one. Triton launches there, wherever its tensors are."""
        device = self.models.device
        return torch.cuda.device(device) if device.type == "cuda" else nullcontext()

    @property
    def _for_vaes(self) -> Settings:
        """The settings, with a decoder that this card can run."""
        return settle_decoder(self.settings, this_machine(self.models.device, self.world))[0]
