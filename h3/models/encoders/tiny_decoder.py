"""taeh3, Ollin Boer Bohan's small convolutional decoder of H3's latents. It is good enough for a preview."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, pixel_shuffle

from h3.checkpoint.shards import Shards
from h3.checkpoint.tensors import Shapes, Wanted, unpacked

# For each stage: the number of its first layer in the file, its width, the next one's, and the frames that it makes
# of each one. A stage has three residual blocks, then doubles the picture's sides.
_STAGES = ((3, 256, 128, 1), (9, 128, 64, 2), (15, 64, 64, 2))


def tiny_shapes(channels: int) -> Shapes:
    shapes: dict[str, tuple[int, ...]] = {"1.weight": (256, channels, 3, 3), "1.bias": (256,)}
    for first, width, following, frames in _STAGES:
        for block in range(first, first + 3):
            for layer, inputs in ((0, 2 * width), (2, width), (4, width)):
                name = f"{block}.conv.{layer}"
                shapes |= {f"{name}.weight": (width, inputs, 3, 3), f"{name}.bias": (width,)}
        shapes[f"{first + 4}.conv.weight"] = (frames * width, width, 1, 1)
        shapes[f"{first + 5}.weight"] = (following, width, 3, 3)
    shapes |= {"22.weight": (12, 64, 3, 3), "22.bias": (12,)}
    return {f"decoder.{name}": shape for name, shape in shapes.items()}


class TinyDecoder:
    """The weights rest on the host, and visit the device for each call."""

    def __init__(self, path: Path, channels: int) -> None:
        wanted = Wanted(tiny_shapes(channels), unused=lambda name: name.startswith("encoder."))
        file = Shards([path], wanted)
        self._weights = {name: unpacked(file.read(name), torch.float16).clone() for name in wanted.shapes}

    def __call__(self, latents: Tensor) -> Iterator[Tensor]:
        """Normalised (channels, t, h, w) to the last frame of each latent frame: (3, 16h, 16w), about 0 to 1."""
        dtype = torch.float16 if latents.is_cuda else torch.float32
        weights = {name: weight.to(latents.device, dtype) for name, weight in self._weights.items()}
        before: dict[int, Tensor] = {}  # each block's input at the frame before

        def convolve(x: Tensor, name: object) -> Tensor:
            weight = weights[f"decoder.{name}.weight"]
            return conv2d(x, weight, weights.get(f"decoder.{name}.bias"), padding=weight.shape[2] // 2)

        for latent in latents.unbind(1):
            x = (3 * (latent[None] / 3).tanh()).to(dtype, memory_format=torch.channels_last)
            x = convolve(x, 1).relu_()
            for first, width, _, _ in _STAGES:
                for block in range(first, first + 3):
                    past = torch.cat([before.get(block, torch.zeros_like(x[:1])), x[:-1]])
                    before[block] = x[-1:]
                    update = convolve(torch.cat([x, past], 1), f"{block}.conv.0").relu_()
                    x = (x + convolve(convolve(update, f"{block}.conv.2").relu_(), f"{block}.conv.4")).relu_()
                x = convolve(x, f"{first + 4}.conv").unflatten(1, (-1, width)).flatten(0, 1)
                if first == _STAGES[-1][0]:  # no later layer looks back in time
                    x = x[-1:]
                x = convolve(interpolate(x, scale_factor=2), first + 5)
            yield pixel_shuffle(convolve(x.relu_(), 22), 2)[0]
