"""The sequences that figures are quoted for."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from h3.checkpoint.model_configs import DitConfig
from h3.core.geometry import Geometry, Size
from h3.core.layout import Given, Kind, Layout, build_layout
from h3.core.schedule import Schedule

CANVAS = Size(1344, 768)
TEXT_ROWS = 32
LONGEST = 362  # frames


def standard_layout(frames: int = 124) -> Layout:
    """Text to video at 1344x768. 124 frames is "Std", 37,742 rows; 362 frames is the longest clip."""
    geometry = Geometry()
    grid = geometry.grid(CANVAS, geometry.latent_frames(frames))
    return build_layout(torch.full((TEXT_ROWS,), Kind.TEXT), (), grid, geometry.audio_latents(frames))


def reference_layout() -> Layout:
    """Std with one reference picture of 2976x2048, which the text encoder sees too: 49,652 rows."""
    standard, picture = standard_layout(), Geometry().grid(Size(2976, 2048))
    kinds = [Kind.TEXT] * 6 + [Kind.TEXT_PICTURE] * (picture[1] * picture[2]) + [Kind.TEXT] * TEXT_ROWS
    return build_layout(torch.tensor(kinds), [Given("picture", picture)], standard.grid, standard.audio_latents)


@dataclass(frozen=True, eq=False)
class Workload:
    """Seeded inputs for a DiT: float32 (rows, channels) each, on its device."""

    layout: Layout
    schedule: Schedule
    text: Tensor
    given_video: Tensor
    given_audio: Tensor
    video: Tensor
    audio: Tensor

    @classmethod
    def of(cls, layout: Layout, config: DitConfig, device: torch.device, steps: int = 50) -> Self:
        generator = torch.Generator(device).manual_seed(0)

        def rows(width: int, *kinds: Kind) -> Tensor:
            noise = torch.randn(int(layout.mask(*kinds).sum()), width, generator=generator, device=device)
            return noise.bfloat16().float()  # the same values in every precision

        patch = config.in_channels * torch.Size(config.patch_size).numel()
        return cls(
            layout,
            Schedule.shifted(steps, 12, 3),
            text=rows(config.text_dim, Kind.TEXT, Kind.TEXT_PICTURE, Kind.TEXT_VIDEO),
            given_video=rows(patch, Kind.GIVEN_PICTURE, Kind.GIVEN_VIDEO),
            given_audio=rows(config.audio_in_channels, Kind.GIVEN_AUDIO),
            video=rows(patch, Kind.VIDEO),
            audio=rows(config.audio_in_channels, Kind.AUDIO),
        )
