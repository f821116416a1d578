"""A small random latent upscaler."""

import torch

from h3.bench.full_files import write_upscaler
from h3.checkpoint.upscaler_file import UpscalerConfig


def write_small_upscaler(folder, channels=8):
    """For latents of `channels` channels; the default is the `checkpoint` fixture's. Gives the file's path."""
    return write_upscaler(folder, UpscalerConfig(channels, width=32, depths=(1, 1)), torch.float32)
