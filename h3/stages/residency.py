"""Which weights are open and which are on the device. Nothing is read until a job needs it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch

from h3.checkpoint.hub import download_file
from h3.checkpoint.locate import locate
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.model_configs import ModelConfigs, Part
from h3.checkpoint.opening import open_files, open_time_embedder
from h3.checkpoint.result_cache import ResultCache
from h3.checkpoint.tensors import Tensors, Wanted
from h3.config.linear_settings import Arithmetic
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
from h3.planning.placement import Room, Stage
from h3.planning.recipe import checked_lora
from h3.stages.allocator import Allocator
from h3.stages.background import Background
from h3.stages.cache_keys import results_of
from h3.stages.fastest_linear import LinearTimer

log = logging.getLogger(__name__)

_TIME_LAYERS = ("time_embedder.", ".adaln_proj.", "norm_out.")  # those that AdaLN's tables come from


class Models:
    def __init__(self, configs: ModelConfigs, device: torch.device, settings: Settings) -> None:
        self.configs, self.device, self._built_with = configs, device, settings
        half = settings.dtype == "bfloat16" or (settings.dtype == "auto" and device.type == "cuda")
        self.dtype = torch.bfloat16 if half else torch.float32
        self.kernels = choose_kernels(settings.kernels, device)
        self.linear_timer = LinearTimer(self.kernels, device)
        self.background = Background(device)
        self.tensors: dict[Part, Tensors] = {}
        self._time_tables: dict[Part, tuple[int, ...] | None] = {}
        self._dit: tuple[tuple[Part, str], Dit] | None = None
        self._allocator = Allocator(device)

    @cached_property
    def tokeniser(self) -> Tokeniser:
        return Tokeniser(self.configs.processor)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.configs.part("text_encoder"), self.device, self.dtype)

    @cached_property
    def video_vae(self) -> VideoVae:
        # The decoder's activations fit float16, and its three more bits than bfloat16 give a visibly better picture.
        half = self.dtype == torch.bfloat16 and self.device.type == "cuda"
        return VideoVae(self.configs.part("vae"), self.kernels, self.device, torch.float16 if half else torch.float32)

    @cached_property
    def audio_vae(self) -> AudioVae:
        return AudioVae(self.configs.part("audio_vae"), self.device)

    def check(self, settings: Settings) -> None:
        """Refuse a change to a setting that was fixed when the models were made, since it would have no effect."""
        changed = [name for name in ("dtype", "kernels") if getattr(settings, name) != getattr(self._built_with, name)]
        if settings.files != self._built_with.files and not self.configs.follows(settings.files):
            changed.append("files")
        if changed:
            raise InputError(f"The setting `{changed[0]}` cannot change between the jobs of one pipeline.")

    def linear_for(self, job: Job) -> Arithmetic:
        return self.linear_timer.choose(job.needs.config, job.settings, job.machine, job.needs.weights.eight_bit)

    def wanted(self, part: Part) -> Wanted:
        match part:
            case "text_encoder":
                return self.text_encoder.wanted
            case "vae":
                return self.video_vae.wanted
            case "audio_vae":
                return self.audio_vae.wanted
        return names.wanted(self.configs.dit(part), self._time_table(part))

    def open_job(self, job: Job, monitor: Monitor) -> Loader:
        """Download and check all that a job needs first, so that a bad VAE is not found after sampling."""
        recipe = job.recipe
        if recipe.missing:
            advice = "Download it yourself, and give its folder as --lora-dir"
            path = download_file(recipe.missing.repo, recipe.missing.name, monitor, advice=advice)
            lora = checked_lora(path, self.configs, job.part, recipe.source)
            recipe = replace(recipe, loras=(*recipe.loras, (lora, 1.0)), missing=None)
        self.open("text_encoder", job.part, "vae", "audio_vae", monitor=monitor)
        pruned = self._time_table(job.part) is not None
        embedder = open_time_embedder(self.configs, names.time_embedder_shapes(job.needs.config)) if pruned else None
        tensors, adapters = self.tensors[job.part], Adapters(recipe.loras)
        for line in recipe.lora_lines:
            log.info("LoRA %s", line)
        if self._dit and self._dit[0] != (job.part, job.settings.linear_layers):  # two DiTs do not fit one card
            self.release_dit()
        # A pruned DiT's AdaLN layers are small, so its tables are as quickly made as read.
        results = ResultCache() if pruned else self.results((job.part,), adapters.stamp(_TIME_LAYERS))
        return Loader(tensors, self.device, self.dtype, self.kernels, adapters, pruned, embedder, results)

    def results(self, parts: Sequence[Part], *others: object) -> ResultCache:
        """The cache for what these open parts compute. `others` are whatever else that depends on."""
        opened = [(part, self.tensors[part]) for part in parts]
        return results_of(self.configs, opened, self.device, self.dtype, self.kernels.name, *others)

    def open(self, *parts: Part, monitor: Monitor) -> None:
        wanted = {part: self.wanted(part) for part in parts if part not in self.tensors}
        self.tensors |= open_files(self.configs, wanted, monitor)

    def dit(self, job: Job, loader: Loader, monitor: Monitor) -> Dit:
        """The DiT, loaded and placed for `job`. Blocks in the right place are kept, even if the LoRAs change."""
        split, linear = job.placement.split, self.linear_for(job)
        if self._dit:
            self._dit[1].arrange(loader, split, monitor)
        else:
            log.info("Loading %s with %s kernels on %s", job.part, self.kernels.name, self.device)
            self._dit = (job.part, linear), Dit(job.needs.config, loader, monitor, linear=linear, split=split)
        return self._dit[1]

    def load_decoders(self) -> None:
        """Ahead of need. A fault is left for the decode stage to meet again, because that keeps the latents."""
        with suppress(Exception):
            self.audio_vae.load_decoder(self.tensors["audio_vae"])
            self.video_vae.load_decoder(self.tensors["vae"])

    def resident_bytes(self) -> tuple[int, ...]:
        """The size of each DiT block that is on the device."""
        return self._dit[1].blocks.resident_bytes() if self._dit else ()

    def make_room(self, stage: Stage, room: Room, *, enforce: bool, gpus: int) -> None:
        """Free what this stage has no room for. With `enforce`, the allocator keeps to the room's budget."""
        self._allocator.follow(room, enforce=enforce, gpus=gpus)
        self.text_encoder.keep(room.text_layers)
        self.audio_vae.stays = room.together
        if not room.together:
            self.audio_vae.release()
            if self._dit:
                self._dit[1].blocks.shrink(room.blocks)
            if stage != "decode":
                vars(self).pop("video_vae", None)
            torch.cuda.empty_cache()
        if stage == "decode":
            self.video_vae.tiles_at_once = room.tiles

    def release_dit(self) -> None:
        self._dit = None
        torch.cuda.empty_cache()

    def release(self) -> None:
        """Leave the card empty. The next job loads what it needs again."""
        self.text_encoder.keep(0)
        self.audio_vae.release()
        vars(self).pop("video_vae", None)
        self.release_dit()

    def _time_table(self, part: Part) -> tuple[int, ...] | None:
        """The shape of the table that a pruned DiT has in place of its time embedder, or None if it is not pruned."""
        if part not in self.tensors:  # an open part keeps its file, even if others appear in its folder later
            self._time_tables[part] = locate(self.configs, part).time_table
        return self._time_tables[part]
