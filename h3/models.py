"""Which weights are open and which are on the device. Nothing is read until a job needs it."""

import logging
from functools import cached_property

import torch

from h3.config.settings import Settings
from h3.dit import names
from h3.dit.load import Loader
from h3.dit.model import Dit
from h3.encoders.audio_vae import AudioVae
from h3.encoders.text import TextEncoder
from h3.encoders.tokens import Tokeniser
from h3.encoders.video_vae import VideoVae
from h3.events import Monitor
from h3.job import Job
from h3.kernels.block import choose_kernels
from h3.model_configs import ModelConfigs, Part
from h3.weights.checkpoint import Checkpoint
from h3.weights.tensors import Tensors, Wanted

log = logging.getLogger(__name__)


class Models:
    def __init__(self, configs: ModelConfigs, checkpoint: Checkpoint, device: torch.device, settings: Settings) -> None:
        self.configs, self.device = configs, device
        half = settings.dtype == "bfloat16" or (settings.dtype == "auto" and device.type == "cuda")
        self.dtype = torch.bfloat16 if half else torch.float32
        self.kernels = choose_kernels(settings.kernels, device)
        self.tensors: dict[Part, Tensors] = {}
        self._checkpoint = checkpoint
        self._dit: tuple[tuple[Part, bool], Dit] | None = None

    @cached_property
    def tokeniser(self) -> Tokeniser:
        return Tokeniser(self.configs.processor)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.configs.part("text_encoder"), self.device, self.dtype)

    @cached_property
    def video_vae(self) -> VideoVae:
        # The decoder's activations fit float16, whose three extra bits show in the picture.
        half = self.dtype == torch.bfloat16 and self.device.type == "cuda"
        return VideoVae(self.configs.part("vae"), self.kernels, self.device, torch.float16 if half else torch.float32)

    @cached_property
    def audio_vae(self) -> AudioVae:
        return AudioVae(self.configs.part("audio_vae"), self.device)

    def wanted(self, part: Part) -> Wanted:
        match part:
            case "text_encoder":
                return self.text_encoder.wanted
            case "vae":
                return self.video_vae.wanted
            case "audio_vae":
                return self.audio_vae.wanted
        return names.wanted(self.configs.dit(part))

    def begin(self, job: Job, monitor: Monitor) -> None:
        """Download and check all that a job needs first, so that a bad VAE is not found after sampling."""
        self.open("text_encoder", job.part, "vae", "audio_vae", monitor=monitor)

    def open(self, *parts: Part, monitor: Monitor) -> None:
        wanted = {part: self.wanted(part) for part in parts if part not in self.tensors}
        self.tensors |= self._checkpoint(self.configs, wanted, monitor)

    def dit(self, job: Job, monitor: Monitor) -> Dit:
        """The two variants do not fit one card together, so one replaces the other."""
        part, settings = job.part, job.settings
        key = (part, settings.fp8)
        if self._dit is None or self._dit[0] != key:
            self.release_dit()
            log.info("Loading %s with %s kernels on %s", part, self.kernels.name, self.device)
            loader = Loader(self.tensors[part], self.device, self.dtype, self.kernels)
            self._dit = key, Dit(self.configs.dit(part), loader, monitor, fp8=settings.fp8)
        return self._dit[1]

    def make_room(self, stage: str) -> None:
        """Free what the stage's plan has no room for."""

    def finish(self, monitor: Monitor) -> None:
        """Keep the job's timings."""

    def release_dit(self) -> None:
        self._dit = None
        torch.cuda.empty_cache()
