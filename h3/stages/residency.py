"""Which weights are open and which are on the device. Nothing is read until a job needs it."""

import logging
from dataclasses import replace
from functools import cached_property

import torch

from h3.checkpoint.hub import download_file
from h3.checkpoint.locate import locate
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.model_configs import ModelConfigs, Part
from h3.checkpoint.opening import Checkpoint, open_time_embedder
from h3.checkpoint.tensors import Tensors, Wanted
from h3.config.settings import Settings
from h3.errors import InputError
from h3.events import Monitor
from h3.kernels.block import choose_kernels
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.models.encoders.audio_vae import AudioVae
from h3.models.encoders.text import TextEncoder
from h3.models.encoders.tokens import Tokeniser
from h3.models.encoders.video_vae import VideoVae
from h3.planning.job import Job
from h3.planning.needs import Needs
from h3.planning.placement import Placement, Stage
from h3.planning.recipe import checked_lora
from h3.planning.timings import remember
from h3.stages.allocator import Allocator

log = logging.getLogger(__name__)


class Models:
    def __init__(self, configs: ModelConfigs, checkpoint: Checkpoint, device: torch.device, settings: Settings) -> None:
        self.configs, self.device, self._built_with = configs, device, settings
        half = settings.dtype == "bfloat16" or (settings.dtype == "auto" and device.type == "cuda")
        self.dtype = torch.bfloat16 if half else torch.float32
        self.kernels = choose_kernels(settings.kernels, device)
        self.tensors: dict[Part, Tensors] = {}
        self._checkpoint = checkpoint
        self._time_tables: dict[Part, tuple[int, ...] | None] = {}
        self._dit: tuple[tuple[Part, bool], Dit] | None = None
        self._allocator = Allocator(device)
        # Of the latest job.
        self._loader: Loader | None = None
        self._needs: Needs | None = None
        self._placement: Placement | None = None
        self._fresh = False  # it has yet to reach its decode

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

    def check(self, settings: Settings) -> None:
        """Refuse settings that these models would silently not follow."""
        for name in ("dtype", "kernels", "files"):
            if getattr(settings, name) != getattr(self._built_with, name):
                raise InputError(f"The setting `{name}` cannot change between the jobs of one pipeline.")

    def wanted(self, part: Part) -> Wanted:
        match part:
            case "text_encoder":
                return self.text_encoder.wanted
            case "vae":
                return self.video_vae.wanted
            case "audio_vae":
                return self.audio_vae.wanted
        return names.wanted(self.configs.dit(part), self._time_table(part))

    def begin(self, job: Job, monitor: Monitor) -> None:
        """Download and check all that a job needs first, so that a bad VAE is not found after sampling."""
        recipe = job.recipe
        if recipe.missing:
            path = download_file(recipe.missing.repo, recipe.missing.name, monitor)
            lora = checked_lora(path, self.configs, job.part, recipe.source)
            recipe = replace(recipe, loras=(*recipe.loras, (lora, 1.0)), missing=None)
        self.open("text_encoder", job.part, "vae", "audio_vae", monitor=monitor)
        pruned = self._time_table(job.part) is not None
        embedder = open_time_embedder(self.configs, names.time_embedder_shapes(job.needs.config)) if pruned else None
        tensors, adapters = self.tensors[job.part], Adapters(recipe.loras)
        self._loader = Loader(tensors, self.device, self.dtype, self.kernels, adapters, pruned, embedder)
        for line in recipe.lora_lines:
            log.info("LoRA %s", line)
        if self.device.type == "cuda" or job.placement.budget:
            log.info(job.placement.summary)

        self._needs, self._placement, self._fresh = job.needs, job.placement, True
        self._allocator.follow(job.placement, enforce=job.settings.memory.max_gpu is not None, gpus=job.needs.gpus)
        if self._dit and self._dit[0] != (job.part, job.settings.fp8):  # the two variants do not fit one card together
            self.release_dit()
        self.make_room("encode")

    def open(self, *parts: Part, monitor: Monitor) -> None:
        wanted = {part: self.wanted(part) for part in parts if part not in self.tensors}
        self.tensors |= self._checkpoint(self.configs, wanted, monitor)

    def dit(self, job: Job, monitor: Monitor) -> Dit:
        """After `begin`. Other LoRAs or another split reuse whatever blocks are in place."""
        assert self._loader
        split, fp8 = job.placement.split, bool(job.settings.fp8)
        self.make_room("denoise")
        if self._dit:
            self._dit[1].arrange(self._loader, split, monitor)
        else:
            log.info("Loading %s with %s kernels on %s", job.part, self.kernels.name, self.device)
            self._dit = (job.part, fp8), Dit(job.needs.config, self._loader, monitor, fp8=fp8, split=split)
        return self._dit[1]

    def make_room(self, stage: Stage) -> None:
        """Free what the job's plan has no room for in this stage. A decode with no job has the card to itself."""
        placement = self._placement if self._fresh else None
        together, self._fresh = bool(placement and placement.together), self._fresh and stage != "decode"
        self.audio_vae.stays = together
        if not together:
            self.audio_vae.release()
            if self._dit:
                self._dit[1].blocks.shrink(placement.kept[stage] if placement else 0)
            if stage != "decode":
                vars(self).pop("video_vae", None)
            torch.cuda.empty_cache()
        if stage == "decode" and placement:
            self.video_vae.tiles_at_once = placement.tiles

    def finish(self, monitor: Monitor) -> None:
        """Keep the job's timings, for `h3 inspect`."""
        if self._needs and self._placement and self.device.type == "cuda" and not self.configs.random:
            remember(torch.cuda.get_device_name(self.device), self._needs, self._placement, monitor.seconds)

    def release_dit(self) -> None:
        self._dit = None
        torch.cuda.empty_cache()

    def release(self) -> None:
        """Leave the card empty. The next job loads what it needs again."""
        self.audio_vae.release()
        vars(self).pop("video_vae", None)
        self.release_dit()

    def _time_table(self, part: Part) -> tuple[int, ...] | None:
        if part not in self.tensors:  # once open, a part is the same file whatever else turns up in its folder
            self._time_tables[part] = None if self.configs.random else locate(self.configs, part).time_table
        return self._time_tables[part]
