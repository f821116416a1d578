"""The sequences that figures are quoted for."""

import torch

from h3.geometry import Geometry, Size
from h3.layout import Kind, Layout, build_layout

CANVAS = Size(1344, 768)
TEXT_ROWS = 32


def standard_layout(frames: int = 124) -> Layout:
    """Text to video at 1344x768. 124 frames is "Std", 37,742 rows; 362 frames is the longest clip."""
    geometry = Geometry()
    grid = geometry.grid(CANVAS, geometry.latent_frames(frames))
    return build_layout(torch.full((TEXT_ROWS,), Kind.TEXT), (), grid, geometry.audio_latents(frames))
