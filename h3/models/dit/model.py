"""The DiT's weights, and the work that is done once a job."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from h3.checkpoint.model_configs import DitConfig
from h3.config.linear_settings import Arithmetic
from h3.config.settings import CacheSettings
from h3.core.layout import Kind, Layout
from h3.core.schedule import Schedule
from h3.events import Monitor
from h3.kernels.block import Rope
from h3.kernels.product import choose_product
from h3.models.dit.block_store import Blocks
from h3.models.dit.forward import Run, Stream
from h3.models.dit.load import Loader
from h3.models.dit.modulation import Soft, Tables, slots_with_held, tabulate
from h3.models.dit.refiner import refine_text
from h3.models.dit.step_cache import StepCache
from h3.models.offload.split import Split
from h3.parallel.ulysses import Attend
from h3.parallel.world import World

# AdaLN tables are cached for this many schedules, such as a quick trial's and the final clip's. Those of 50 steps take
# 0.8 GB of host memory.
_SCHEDULES_KEPT = 2


class Dit:
    def __init__(
        self,
        config: DitConfig,
        loader: Loader,
        monitor: Monitor,
        *,
        linear: Arithmetic = "plain",
        split: Split | None = None,
    ) -> None:
        """With no `split`, every block is on the device."""
        self.config, self.device, self.kernels = config, loader.device, loader.kernels
        self._tables: dict[tuple[Schedule, Soft, object], Tables] = {}
        self.blocks = Blocks(config, loader.device, product=choose_product(linear, loader.kernels))
        self.arrange(loader, split or Split(resident=config.num_layers), monitor)

    def arrange(self, loader: Loader, split: Split, monitor: Monitor) -> None:
        """Take up `loader`'s LoRAs, and put the blocks where `split` says. What is in place is not read again."""
        self.blocks.place(loader, split, monitor)
        self._loader, self._chunks = loader, split.chunks
        # The layers at either end are float32 in the checkpoint, and stay so.
        self._audio_in, self._video_in, self._audio_out, self._video_out = (
            loader.linear(name, torch.float32) for name in ("audio_proj_in", "proj_in", "audio_proj_out", "proj_out")
        )
        self._final_gain = loader.tensor("norm_out.norm.weight")

    def prepare(
        self,
        layout: Layout,
        schedule: Schedule,
        *,
        text: Tensor,
        given_video: Sequence[Tensor] = (),
        given_audio: Sequence[Tensor] = (),
        shares: Mapping[Kind, Tensor] | None = None,
        attend: Attend,
        world: World,
        cache: CacheSettings | None = None,
        monitor: Monitor,
    ) -> Run:
        """`text` is (text rows, text_dim); each of `given_video` and `given_audio` is float32 (rows, channels).

        `shares` has, for a stream with held rows, how much of each row is made again: from 0 to 1.
        """
        config, device, shares = self.config, self.device, shares or {}
        slots, soft = slots_with_held(layout.kinds, shares)
        with monitor.stage("prepare", config.num_layers) as advance:
            key = (schedule, soft, self._loader.adapters.key)
            tables = self._tables.pop(key, None) or tabulate(config, self._loader, schedule, advance, soft)
            self._tables = dict([*self._tables.items(), (key, tables)][-_SCHEDULES_KEPT:])
            fixed = self._embed_fixed(layout, text, given_video, given_audio)

        own = world.own_rows(layout.rows)
        audio_rows = range(len(fixed), len(fixed) + 2 * layout.audio_latents)
        audio = Stream.of(audio_rows, world, layout.rows, self._audio_in, self._audio_out)
        video = Stream.of(range(audio_rows.stop, layout.rows), world, layout.rows, self._video_in, self._video_out)
        # Held rows hardly change from step to step, and would hide from the cache how much the others do.
        watched = [
            (shares[kind][stream.own].nonzero()[:, 0] + stream.local.start).to(device)
            if kind in shares
            else stream.local
            for kind, stream in ((Kind.AUDIO, audio), (Kind.VIDEO, video))
        ]
        return Run(
            config=config,
            kernels=self.kernels,
            blocks=self.blocks,
            final_gain=self._final_gain,
            tables=tables,
            fixed=fixed[own].clone(),
            audio=audio,
            video=video,
            slots=slots[own].to(device),
            rope=self._rope(layout.positions[own].to(device, torch.float32)),
            attend=attend,
            world=world,
            cache=StepCache(cache, schedule.steps, watched, world) if cache else None,
            chunks=self._chunks,
        )

    def _embed_fixed(
        self, layout: Layout, text: Tensor, given_video: Sequence[Tensor], given_audio: Sequence[Tensor]
    ) -> Tensor:
        """The rows before the generated ones, which enter the first block the same at every step."""
        refined = refine_text(self.config, self._loader, text)
        fixed = refined.new_empty(int((~layout.mask(Kind.AUDIO, Kind.VIDEO)).sum()), refined.shape[1])
        fixed[: len(refined)] = refined
        for given, embed, mask in (
            (given_video, self._video_in, layout.mask(Kind.GIVEN_PICTURE, Kind.GIVEN_VIDEO)),
            (given_audio, self._audio_in, layout.mask(Kind.GIVEN_AUDIO)),
        ):
            if mask.any():
                fixed[mask[: len(fixed)]] = embed(torch.cat(list(given)).to(fixed.device)).to(fixed.dtype)
        return fixed

    def _rope(self, positions: Tensor) -> Rope:
        count = self.config.rope_freq_dim
        frequencies = 1 / self.config.rope_theta ** (torch.arange(count, dtype=torch.float32) / count)
        angles = positions[:, :, None] * frequencies.to(positions.device)  # (rows, 3 axes, count)
        return Rope.from_angles(angles.flatten(1), self.config.attention_head_dim)
