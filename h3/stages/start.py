"""Where the loop starts: the schedule, the seed's noise, and whatever of a source is mixed in or held."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from h3.checkpoint.model_configs import ModelConfigs
from h3.core.schedule import GIVEN_TIME, Schedule
from h3.errors import InputError
from h3.latents import OwnSound, to_rows
from h3.models.dit.modulation import soft_levels
from h3.planning.job import Job
from h3.sampling import LatentState
from h3.stages.conditioning import Conditioning
from h3.stages.flows import Flow
from h3.stages.held import checked_mask, row_shares
from h3.stages.samplers import ER_SDE_START


@dataclass(frozen=True, eq=False)
class Start:
    """A job's LatentState, checked against it. With no state, every cell is made from pure noise."""

    job: Job
    state: LatentState | None
    schedule: Schedule
    first_step: int
    video_mask: Tensor  # (t, h, w)
    audio_mask: Tensor  # (2, latents)

    @classmethod
    def of(cls, job: Job, state: LatentState | None, configs: ModelConfigs) -> "Start":
        settings, inputs, geometry, config = job.settings, job.inputs, job.geometry, job.needs.config
        schedule = Schedule.shifted(
            job.steps,
            settings.video_shift or configs.shift("scheduler"),
            settings.audio_shift or configs.shift("audio_scheduler"),
            first=(state and state.sigma) or 1.0,
            most=ER_SDE_START if job.sampler == "er_sde" else 1.0,
        )
        cells, sound = geometry.cells(inputs.canvas, inputs.frames), (2, inputs.audio_latents)
        if state is None:
            return cls(job, None, schedule, 0, torch.ones(()).expand(cells), torch.ones(()).expand(sound))
        source, sampled = state.source, state.source.record.sampled
        if (source.video.shape, source.audio.shape) != (
            (config.in_channels, *cells),
            (*sound, config.audio_in_channels),
        ):
            raise InputError(
                f"These latents, of {sampled.size} and {sampled.frames} frames from "
                f"{source.record.model}, do not fit a clip of {inputs.canvas} and {inputs.frames} from {configs.name}."
            )
        if not (source.video.isfinite().all() and source.audio.isfinite().all()):
            raise InputError("These latents hold NaN or infinity.")
        masks = checked_mask(state.video_mask, cells, "video_mask"), checked_mask(state.audio_mask, sound, "audio_mask")
        return cls(job, state, schedule, state.first_step(job.steps), *masks)

    @property
    def soft_slots(self) -> int:
        """How many more slots the AdaLN tables need: one for each distinct share of a partly held row."""
        if self.state is None:
            return 0
        rows = row_shares(self.video_mask, self.job.geometry.patch), row_shares(self.audio_mask)
        return sum(len(soft_levels(shares)) for shares in rows)

    @property
    def edits(self) -> list[dict[str, Any]]:
        """The history for the clip's record, if it starts from a source: its request alone would not remake it."""
        if self.state is None:
            return []
        sigmas = self.schedule.video[self.first_step], self.schedule.audio[self.first_step]
        facts = {"steps": self.job.steps - self.first_step, "sigma": sigmas[0], "audio_sigma": sigmas[1]}
        return [*self.state.source.record.edits, {"kind": "sample", **facts}]

    @property
    def own_sound(self) -> OwnSound | None:
        """Original sound to put in the MP4: the request's track, or the source's own if all its sound is held."""
        if (track := self.job.inputs.track) and track.original:
            return OwnSound.until(track.original, self.job.inputs.seconds)
        source = self.state.source if self.state and not self.audio_mask.any() else None
        return source.own_sound if source and not source.record.canvas else None

    def draw(self, conditioning: Conditioning, device: torch.device) -> tuple[list[Tensor], Flow, Flow]:
        """Draw the seed's noise. Returns the given pictures' rows, slightly noised, and the two starting flows.

        Noise is drawn on the CPU in diffusers' order and shapes, so a seed means the same everywhere.
        """
        config, generator = self.job.needs.config, torch.Generator().manual_seed(self.job.seed)
        trace, patch = 1 - torch.tensor(GIVEN_TIME), config.patch_size
        given = [
            to_rows(GIVEN_TIME * encoded.video + trace * torch.randn(encoded.video.shape, generator=generator), patch)
            for encoded in conditioning.media
            if encoded.video is not None
        ]
        video = torch.randn(config.in_channels, *self.video_mask.shape, generator=generator)
        audio = torch.randn(*self.audio_mask.shape, config.audio_in_channels, generator=generator)
        picture = Flow("picture", self.schedule.video, video.to(device), generator)
        sound = Flow("sound", self.schedule.audio, audio.to(device), generator)
        source, mask = torch.zeros_like(audio), self.audio_mask.clone()
        if state := self.state:
            picture.start_from(state.source.video, self.video_mask, self._first_sigma(picture), patch)
            source.copy_(state.source.audio)
        if (track := conditioning.track) is not None:
            source[:, : track.shape[1]], mask[:, : track.shape[1]] = track, 0
        if state or track is not None:
            sound.start_from(source, mask, self._first_sigma(sound))
        return given, picture, sound

    def _first_sigma(self, flow: Flow) -> float | None:
        return None if self.state and not self.state.add_noise else flow.sigmas[self.first_step]
