"""The GPU memory that the latent upscaler needs. No torch, so that a plan can ask."""

import math
from collections.abc import Sequence

from h3.checkpoint.upscaler_file import UpscalerConfig

SLAB_FRAMES = 8  # latent frames that one call of a convolution makes

_WORKSPACES = 100 << 20  # cuBLAS's and cuDNN's


def upscaler_bytes(
    source: Sequence[int], target: Sequence[int], config: UpscalerConfig | None = None, itemsize: int = 2
) -> int:
    """The peak, with the weights, for latents of the shapes (channels, t, h, w). `itemsize` is the dtype's bytes."""
    config = config or UpscalerConfig()
    _, frames, height, width = target
    weights = sum(map(math.prod, config.shapes.values())) * itemsize
    frame = config.width * height * width * itemsize
    # A block holds its input, and a layer's input and output: three whole clips. A convolution also holds one slab
    # with its neighbouring frames, and that slab's result; cuDNN may copy both into the layout that it prefers.
    slab = 2 * min(frames, SLAB_FRAMES) + max(config.temporal_kernel, 3) - 1
    latents = 3 * 4 * (math.prod(source) + math.prod(target))  # float32, and the steps of normalising them
    return weights + (3 * frames + 2 * slab) * frame + latents + _WORKSPACES
