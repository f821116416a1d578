"""The model's sizes, and how much it is trained on what."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Literal

import torch

from h3.core.geometry import Geometry, Size

# A row covers 16x16 pixels, so five seconds of a small canvas still fill 42 blocks of attention.
GEOMETRY = Geometry(short_edge=96, max_pixels=96 * 160, reference_short_edge=96, latent_scale=8)
WIDE, TALL, SQUARE = (GEOMETRY.canvas(aspect) for aspect in (16 / 9, 9 / 16, 1))
LARGE = Size(2 * WIDE.width, 2 * WIDE.height)  # for upscaling
SHIFTS = {"scheduler": 12.0, "audio_scheduler": 3.0}  # the released model's

DIT = {
    "num_attention_heads": 2,
    "attention_head_dim": 128,
    "hidden_size": 192,
    "num_layers": 6,
    "num_refiner_layers": 1,
    "ffn_dim": 448,
    "in_channels": 8,
    "audio_in_channels": 4,
    "text_dim": 32,
    "freq_dim": 32,
    "time_embed_hidden_dim": 32,
    "time_embed_dim": 32,
    "rope_theta": 300.0,  # most of the released 10,000's frequencies would hardly turn across so small a world
}
VIDEO_VAE = {
    "latent_channels": DIT["in_channels"],
    "block_out_channels": (8, 24, 48),
    "layers_per_block": 1,
    "spatial_downsample_factors": (2, 2, 2),
    "temporal_downsample_factors": (2, 2, 1),
    "norm_num_groups": 1,
    "decoder_num_layers": 3,
    "decoder_num_attention_heads": 2,
    "decoder_attention_head_dim": 64,
    "decoder_ffn_mult": 3,
}
AUDIO_VAE = {
    "encoder_dim": 4,
    "encoder_rates": (8, 10, 10),
    "latent_dim": 32,
    "latent_channels": DIT["audio_in_channels"],
    "num_attention_heads": 2,
    "decoder_dim": 32,
    "decoder_rates": (10, 10, 8),
    "decoder_kernel_sizes": (20, 20, 16),
    "resblock_kernel_sizes": (3,),
    "resblock_dilation_sizes": ((1,),),
}
LANGUAGE = {
    "hidden_size": DIT["text_dim"],
    "intermediate_size": 32,
    "num_hidden_layers": 51,  # diffusers reads layer 50's output as the input of the next
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rope_parameters": {"rope_theta": 5e6, "mrope_interleaved": True, "mrope_section": [4, 2, 2]},
}
VISION = {
    "depth": 1,
    "deepstack_visual_indexes": [0],
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_heads": 2,
    "num_position_embeddings": 16,
    "out_hidden_size": DIT["text_dim"],
}


@dataclass(frozen=True)
class Bucket:
    """Clips of one size. A step draws its batch from one bucket, chosen in proportion to `clips`."""

    canvas: Size
    frames: int
    clips: int
    batch: int
    # What the model is given beside the prompt: see editing.py. None is a plain request.
    task: Literal["pictures", "clip", "held"] | None = None

    @property
    def scale(self) -> float:
        """A larger canvas shows the same scenes, larger."""
        return max(1, min(self.canvas.width, self.canvas.height) / GEOMETRY.short_edge)


BUCKETS = (
    Bucket(WIDE, 124, 6000, 32),
    Bucket(WIDE, 39, 3000, 96),
    Bucket(WIDE, 107, 600, 32),
    Bucket(WIDE, 192, 400, 16),
    Bucket(WIDE, 362, 200, 8),
    Bucket(TALL, 124, 1000, 32),
    Bucket(SQUARE, 124, 1000, 48),
)
# The last stage. Nearly half of its clips are plain, so that the model forgets nothing.
EDITING_BUCKETS = (
    Bucket(WIDE, 124, 1700, 32),
    Bucket(WIDE, 39, 500, 96),
    Bucket(WIDE, 107, 150, 32),
    Bucket(WIDE, 192, 100, 16),
    Bucket(WIDE, 362, 100, 8),
    Bucket(TALL, 124, 250, 32),
    Bucket(SQUARE, 124, 250, 48),
    Bucket(LARGE, 39, 300, 24),
    Bucket(LARGE, 124, 200, 5),
    Bucket(WIDE, 124, 700, 32, "pictures"),
    Bucket(WIDE, 56, 400, 64, "pictures"),
    Bucket(WIDE, 73, 400, 40, "clip"),
    Bucket(WIDE, 141, 500, 24, "clip"),
    Bucket(WIDE, 260, 300, 10, "clip"),
    Bucket(WIDE, 124, 1000, 32, "held"),
    Bucket(WIDE, 56, 400, 64, "held"),
)

STEPS = {"text": 300, "video": 2000, "audio": 800, "dit": 4000, "editing": 3500, "joins": 800}


@dataclass(frozen=True)
class Plan:
    folder: Path
    device: torch.device
    seed: int = 0
    steps: dict[str, int] = field(default_factory=STEPS.copy)
    buckets: tuple[Bucket, ...] = BUCKETS
    editing_buckets: tuple[Bucket, ...] = EDITING_BUCKETS
    prompts_per_clip: int = 4

    @property
    def model(self) -> Path:
        return self.folder / "model"

    def seeded(self, *purpose: object) -> Random:
        """Seeds torch too. Each step has its own seed, so a resumed run draws what an unbroken one would."""
        rng = Random(repr((self.seed, *purpose)))
        torch.manual_seed(rng.getrandbits(63))
        return rng

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16)
